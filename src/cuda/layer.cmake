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

set(images "")
set(embedding "  .section .note.GNU-stack,\"\",%progbits\n  .section .rodata\n")
foreach(name bulk one_shot two_shot transfers chores)
  set(source ${CMAKE_CURRENT_LIST_DIR}/device/${name}.cu)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${TUTTI_NVCC} -fatbin -std=c++20 --expt-relaxed-constexpr -fmad=false
            -Xfatbin=-compress-all --threads 2 ${architectures} ${TUTTI_NVCC_FLAGS}
            -I${CMAKE_CURRENT_SOURCE_DIR} -MD -MF ${image}.d -o ${image} ${source}
    DEPENDS ${source}
    DEPFILE ${image}.d
    COMMENT "Compiling GPU kernels: ${name}")
  list(APPEND images ${image})
  string(APPEND embedding "  .balign 16\n  .globl tutti_${name}_image\n  .hidden tutti_${name}_image\n"
                          "tutti_${name}_image:\n  .incbin \"${image}\"\n")
endforeach()

enable_language(ASM)
set(assembly ${CMAKE_CURRENT_BINARY_DIR}/kernel_images.s)
file(CONFIGURE OUTPUT ${assembly} CONTENT "${embedding}" @ONLY)
set_property(SOURCE ${assembly} PROPERTY OBJECT_DEPENDS ${images})
# A library of their own, so that the C++ files compile while nvcc runs.
add_library(tutti_kernels STATIC ${assembly} ${images})
target_link_libraries(tutti_cuda PRIVATE tutti_kernels)
list(FILTER sources EXCLUDE REGEX host_only)
set_property(TARGET tutti_cuda PROPERTY SOURCES ${sources})
set_property(TARGET tutti_cuda PROPERTY OPTIMIZE_DEPENDENCIES ON)
