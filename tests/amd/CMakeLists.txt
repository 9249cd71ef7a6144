if(NOT TUTTI_HAS_AMD)
  add_test(NAME amd COMMAND ${CMAKE_COMMAND} -E echo "Needs clang 22 with lld and its tools")
  set_tests_properties(amd PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
  return()
endif()

tutti_kernel_library(amd_primitives AMD SOURCES primitives.cu FLAGS -O2)

add_executable(rccl_client rccl_client.cpp)
target_link_libraries(rccl_client PRIVATE rccl tutti_options)

tutti_script_test(amd_code test_code.py)
tutti_script_test(amd_library test_library.py)

find_path(TUTTI_HIP_INCLUDE hip/hip_runtime_api.h HINTS ENV ROCM_PATH PATHS /opt/rocm
          PATH_SUFFIXES include NO_CMAKE_SYSTEM_PATH DOC "The folder of HIP 7's headers, to compare with")
if(TUTTI_HIP_INCLUDE)
  add_test(NAME amd_hip_header COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
           -isystem ${TUTTI_HIP_INCLUDE} -I${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/hip_header.cpp)
else()
  add_test(NAME amd_hip_header COMMAND ${CMAKE_COMMAND} -E echo "Needs HIP's headers, in TUTTI_HIP_INCLUDE")
  set_tests_properties(amd_hip_header PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
endif()
