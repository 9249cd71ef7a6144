# The harness for tests that use the library as a program would.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tutti_test_support STATIC ${sources})
target_include_directories(tutti_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tutti_test_support PUBLIC nccl tutti_driver GTest::gmock)
target_precompile_headers(tutti_test_support REUSE_FROM tutti_headers)
