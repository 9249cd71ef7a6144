tutti_test(chaos tutti_test_support)
set_tests_properties(chaos PROPERTIES PROCESSORS 2)
add_test(NAME chaos_stormy COMMAND test_chaos --stormy)
set_tests_properties(chaos_stormy PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2)
# In a tenth of these runs, a rank dies when only some of the others have ended a Split's first round.
add_test(NAME chaos_split COMMAND test_chaos --stormy --seed 766 --same-seed --runs 30)
set_tests_properties(chaos_split PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2)
add_test(NAME chaos_gpu COMMAND test_chaos --gpu)
set_tests_properties(chaos_gpu PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
