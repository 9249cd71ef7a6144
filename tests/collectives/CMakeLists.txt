tutti_test(collectives tutti_test_support)
# Its ranks keep every core busy.
set_tests_properties(collectives PROPERTIES PROCESSORS 2 TIMEOUT 1200)
