# Compiles each .cu file to a fatbin, or with AMD to a bundle of code objects, and makes
# a library with those as tutti_NAME_image.
function(tutti_kernel_library target)
  cmake_parse_arguments(PARSE_ARGV 1 given "AMD" "" "FLAGS;SOURCES")
  set(compile ${TUTTI_NVCC} -fatbin -std=c++20 --expt-relaxed-constexpr)
  set(suffix fatbin)
  if(given_AMD)
    set(compile ${TUTTI_AMD_CLANG} ${TUTTI_AMD_FLAGS} -Wno-bitwise-instead-of-logical)
    set(suffix hipfb)
  endif()
  set(images "")
  set(embedding "  .section .note.GNU-stack,\"\",%progbits\n  .section .rodata\n")
  foreach(source IN LISTS given_SOURCES)
    get_filename_component(name ${source} NAME_WE)
    get_filename_component(source ${source} ABSOLUTE)
    set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.${suffix})
    set(list_headers -MD -MF ${image}.d)
    if(given_AMD) # Clang's driver ignores those options where it compiles for a device alone.
      set(list_headers -Xclang -dependency-file -Xclang ${image}.d
                       -Xclang -MT -Xclang ${image})
    endif()
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${compile} ${given_FLAGS} ${list_headers} -o ${image} ${source}
      DEPENDS ${source}
      DEPFILE ${image}.d
      COMMENT "Compiling GPU kernels: ${name}.${suffix}")
    list(APPEND images ${image})
    string(APPEND embedding "  .balign 16\n  .globl tutti_${name}_image\n  .hidden tutti_${name}_image\n"
                            "tutti_${name}_image:\n  .incbin \"${image}\"\n")
  endforeach()
  set(assembly ${CMAKE_CURRENT_BINARY_DIR}/${target}.s)
  file(CONFIGURE OUTPUT ${assembly} CONTENT "${embedding}" @ONLY)
  set_property(SOURCE ${assembly} PROPERTY OBJECT_DEPENDS ${images})
  add_library(${target} STATIC ${assembly} ${images})
  # The assembler's rule would add to an old archive, and keep what is no longer built.
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

if(TUTTI_HAS_CUDA OR TUTTI_HAS_AMD)
  enable_language(ASM)
endif()
if(TUTTI_HAS_CUDA)
  # For tests and examples. Newer GPUs compile the PTX that comes with the oldest architecture.
  list(GET TUTTI_CUDA_ARCHITECTURES 0 oldest)
  set(TUTTI_QUICK_KERNEL_FLAGS -arch=sm_${oldest} -DTUTTI_NO_CUDA_HEADERS -I${PROJECT_SOURCE_DIR}/include)
endif()
