tutti_test(bench tutti_cli_bench)

# Tutti, with an all-reduce that goes wrong on request.
add_library(faulty_nccl MODULE faulty_nccl.c)
target_link_libraries(faulty_nccl PRIVATE tutti_options nccl)
set_target_properties(faulty_nccl PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} C_VISIBILITY_PRESET default)

# What shell.cpp needs.
add_library(shell_test_paths INTERFACE)
if(NOT TUTTI_SANITIZE) # There, suites run without their cases for the command, which is large.
  add_dependencies(shell_test_paths tutti nccl faulty_nccl)
endif()
target_compile_definitions(shell_test_paths INTERFACE
  TUTTI_PROGRAM="$<TARGET_FILE:tutti>"
  FAULTY_LIBRARY="$<TARGET_FILE:faulty_nccl>"
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
  IS_SANITIZED=$<BOOL:$<LOWER_CASE:${TUTTI_SANITIZE}>>)
target_link_libraries(test_bench PRIVATE shell_test_paths)
