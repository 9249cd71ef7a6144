tutti_test(status tutti_cli_status)

add_executable(troubled_job troubled_job.c)
set_target_properties(troubled_job PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(troubled_job PRIVATE tutti_options nccl)
tutti_script_test(status_command test_status.py)
tutti_script_test(slow_jobs test_slow_jobs.py)
tutti_script_test(troubleshooting_page test_troubleshooting.py)

tutti_fuzzer(dump fuzz/fuzz_dump.cpp tutti_cli_status)
