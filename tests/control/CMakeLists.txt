tutti_test(control tutti_control)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # The parsers are compiled in, so that they carry the fuzzer's instrumentation.
  add_executable(fuzz_wire EXCLUDE_FROM_ALL fuzz/fuzz_wire.cpp
                 ${PROJECT_SOURCE_DIR}/src/control/wire.cpp
                 ${PROJECT_SOURCE_DIR}/src/control/unique_id.cpp
                 ${PROJECT_SOURCE_DIR}/src/control/call_chain.cpp
                 ${PROJECT_SOURCE_DIR}/src/control/foreigner.cpp)
  target_include_directories(fuzz_wire PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(fuzz_wire PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_options(fuzz_wire PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_libraries(fuzz_wire PRIVATE tutti_control)
endif()
