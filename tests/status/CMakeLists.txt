tutti_test(status tutti_cli_status)

add_executable(troubled_job troubled_job.c)
set_target_properties(troubled_job PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(troubled_job PRIVATE tutti_options nccl)
tutti_script_test(status_command test_status.py)
tutti_script_test(troubleshooting_page test_troubleshooting.py)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # The code under test is compiled in, so that it carries the fuzzer's instrumentation.
  set(control ${PROJECT_SOURCE_DIR}/src/control)
  set(status ${PROJECT_SOURCE_DIR}/cli/status)
  add_executable(fuzz_dump EXCLUDE_FROM_ALL fuzz/fuzz_dump.cpp ${control}/wire.cpp
                 ${control}/wait_graph.cpp ${control}/wording.cpp ${status}/job.cpp
                 ${status}/findings.cpp ${status}/show_text.cpp ${status}/show_json.cpp)
  target_include_directories(fuzz_dump PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(fuzz_dump PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_options(fuzz_dump PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_libraries(fuzz_dump PRIVATE tutti_cli_status)
endif()
