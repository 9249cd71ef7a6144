tutti_test(control tutti_control)
tutti_fuzzer(wire fuzz/fuzz_wire.cpp tutti_control)
tutti_fuzzer(connection fuzz/fuzz_connection.cpp tutti_control)
