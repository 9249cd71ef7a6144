# Compiles the kernels and embeds them. A build without nvcc keeps what needs no GPU.
list(FILTER sources EXCLUDE REGEX host_only)
set(kernels bulk one_shot unrolled transfers one_sided chores)
list(TRANSFORM kernels REPLACE .+ cuda/device/\\0.cu)

# The same sources once more, as the width of a warp is a constant in them.
if(TUTTI_HAS_AMD)
  tutti_kernel_library(tutti_amd_kernels AMD SOURCES ${kernels} FLAGS -O2)
  add_library(tutti_amd_executor STATIC ${sources})
  target_compile_definitions(tutti_amd_executor PRIVATE TUTTI_FOR_AMD)
  target_link_libraries(tutti_amd_executor PUBLIC ${below} PRIVATE tutti_amd_kernels)
  target_precompile_headers(tutti_amd_executor REUSE_FROM tutti_headers)
  set_property(TARGET tutti_amd_executor PROPERTY OPTIMIZE_DEPENDENCIES ON)
endif()

if(NOT TUTTI_HAS_CUDA)
  set_property(TARGET tutti_cuda PROPERTY SOURCES
               cuda/host_only.cpp cuda/proxy/messages.cpp cuda/rank/geometry.cpp
               cuda/rank/placement.cpp cuda/submit/ballot.cpp cuda/submit/one_shots.cpp
               cuda/submit/phases.cpp cuda/submit/plans.cpp)
  return()
endif()

set(compiled ${TUTTI_CUDA_ARCHITECTURES})
list(GET compiled 0 oldest)
set(architectures "")
if(TUTTI_CUDA_ONLY_FOR)
  # Machine code serves its own generation. Older GPUs then compile the oldest one's PTX.
  string(REGEX REPLACE "\\.[0-9]$" "" generation ${TUTTI_CUDA_ONLY_FOR})
  list(FILTER compiled INCLUDE REGEX "^${generation}[0-9]$")
  if(NOT compiled)
    list(GET TUTTI_CUDA_ARCHITECTURES -1 compiled)
  endif()
  if(NOT oldest IN_LIST compiled)
    list(APPEND architectures -gencode=arch=compute_${oldest},code=compute_${oldest})
  endif()
endif()
foreach(architecture IN LISTS compiled)
  list(APPEND architectures -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET compiled -1 newest)
list(APPEND architectures -gencode=arch=compute_${newest},code=compute_${newest})

# A library of their own, so that the C++ files compile while nvcc runs.
tutti_kernel_library(tutti_kernels SOURCES ${kernels}
  FLAGS -fmad=false -Xfatbin=-compress-all --threads 2 ${architectures} ${TUTTI_NVCC_FLAGS}
        -I${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_cuda PRIVATE tutti_kernels)
set_property(TARGET tutti_cuda PROPERTY SOURCES ${sources})
set_property(TARGET tutti_cuda PROPERTY OPTIMIZE_DEPENDENCIES ON)
