tutti_test(audit tutti_cli_audit tutti_cli_busbw)
target_compile_definitions(test_audit PRIVATE
  TUTTI_SAMPLE_REPORTS="${PROJECT_SOURCE_DIR}/../shared/reports")

tutti_fuzzer(audit fuzz/target.cpp tutti_cli_audit)
