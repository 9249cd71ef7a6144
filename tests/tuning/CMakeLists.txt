tutti_test(tuning tutti_tuning tutti_cli_tune)
tutti_script_test(tune_command tune_test.py)
target_compile_definitions(test_tuning PRIVATE
  TUTTI_SAMPLE_REPORTS="${PROJECT_SOURCE_DIR}/../shared/reports")
