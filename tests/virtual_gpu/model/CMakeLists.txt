find_path(TUTTI_RELACY_INCLUDE relacy/relacy.hpp)
if(NOT TUTTI_RELACY_INCLUDE)
  add_test(NAME memory_model COMMAND ${CMAKE_COMMAND} -E echo "Needs Relacy (relacy-dev)")
  set_tests_properties(memory_model PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
  return()
endif()
add_executable(test_memory_model checker.cpp protocols.cpp)
# Neither Relacy nor CUDA's dialect suits clang-tidy. Relacy switches stacks with longjmp, which
# _FORTIFY_SOURCE forbids.
set_target_properties(test_memory_model PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
set_source_files_properties(checker.cpp PROPERTIES COMPILE_OPTIONS "-std=c++14;-U_FORTIFY_SOURCE")
# Unoptimized, as the compiler may otherwise take threadIdx to be constant.
set_source_files_properties(protocols.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-fno-access-control;-fno-strict-aliasing")
target_include_directories(test_memory_model PRIVATE ../twins ${PROJECT_SOURCE_DIR}/tests
                           ${PROJECT_SOURCE_DIR}/src ${TUTTI_RELACY_INCLUDE})
add_test(NAME memory_model COMMAND test_memory_model)
