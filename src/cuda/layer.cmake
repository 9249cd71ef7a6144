# Compiles the kernels to fatbins and embeds them. A host-only build keeps what needs no CUDA.
if(NOT TUTTI_HAS_CUDA)
  set_property(TARGET tutti_cuda PROPERTY SOURCES
               cuda/host_only.cpp cuda/proxy/messages.cpp cuda/setup/geometry.cpp
               cuda/setup/placement.cpp cuda/submit/ballot.cpp cuda/submit/plans.cpp)
  return()
endif()

set(architectures "")
foreach(architecture IN LISTS TUTTI_CUDA_ARCHITECTURES)
  list(APPEND architectures -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET TUTTI_CUDA_ARCHITECTURES -1 newest)
list(APPEND architectures -gencode=arch=compute_${newest},code=compute_${newest})

set(kernels bulk one_shot two_shot transfers one_sided chores)
list(TRANSFORM kernels REPLACE .+ cuda/device/\\0.cu)
# A library of their own, so that the C++ files compile while nvcc runs.
tutti_kernel_library(tutti_kernels SOURCES ${kernels}
  FLAGS -fmad=false -Xfatbin=-compress-all --threads 2 ${architectures} ${TUTTI_NVCC_FLAGS}
        -I${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_cuda PRIVATE tutti_kernels)
list(FILTER sources EXCLUDE REGEX host_only)
set_property(TARGET tutti_cuda PROPERTY SOURCES ${sources})
set_property(TARGET tutti_cuda PROPERTY OPTIMIZE_DEPENDENCIES ON)
