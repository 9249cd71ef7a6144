tutti_test(control tutti_control)
tutti_fuzzer(wire fuzz/fuzz_wire.cpp tutti_control)
