tutti_test(chaos tutti_test_support)
set_tests_properties(chaos PROPERTIES PROCESSORS 2)
add_test(NAME chaos_gpu COMMAND test_chaos --gpu)
set_tests_properties(chaos_gpu PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
