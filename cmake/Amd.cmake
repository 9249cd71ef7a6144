# Finds a clang that can make code objects for AMD's GPUs, and sets TUTTI_HAS_AMD. Nothing of ROCm's
# is needed.
set(TUTTI_HAS_AMD OFF)
set(TUTTI_AMD_ARCHITECTURES gfx90a gfx942 gfx950 CACHE STRING "AMD GPUs to compile for")
list(TRANSFORM TUTTI_AMD_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE amd_targets)
set(TUTTI_AMD_FLAGS -x hip -std=c++20 --offload-device-only -nogpuinc -nogpulib
    -mcode-object-version=5 -ffp-contract=off -DTUTTI_FOR_AMD -I${PROJECT_SOURCE_DIR}/src
    -include ${PROJECT_SOURCE_DIR}/src/cuda/device/amd/builtins.cuh ${amd_targets})

if(TUTTI_AMD AND NOT TUTTI_SANITIZE)
  find_program(TUTTI_AMD_CLANG NAMES clang-22 amdclang PATHS /opt/rocm/bin)
endif()
if(TUTTI_AMD AND TUTTI_AMD_CLANG)
  # This also tries the linker and the bundler, which come in packages of their own.
  execute_process(COMMAND ${TUTTI_AMD_CLANG} ${TUTTI_AMD_FLAGS} /dev/null
                          -o ${PROJECT_BINARY_DIR}/CMakeFiles/empty.hipfb
                  RESULT_VARIABLE amd_status OUTPUT_QUIET ERROR_QUIET)
  if(amd_status EQUAL 0)
    set(TUTTI_HAS_AMD ON)
  endif()
endif()
if(TUTTI_HAS_AMD)
  message(STATUS "Tutti: building librccl with ${TUTTI_AMD_CLANG}")
else()
  message(STATUS "Tutti: no librccl, as clang 22 with lld and its tools was not found, or TUTTI_AMD is off")
endif()
