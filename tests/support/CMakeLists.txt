# The harness for tests that use the library as a program would.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tutti_test_support STATIC ${sources})
target_include_directories(tutti_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tutti_test_support PUBLIC nccl tutti_driver GTest::gmock)
target_precompile_headers(tutti_test_support REUSE_FROM tutti_headers)
add_dependencies(tutti_test_support nccl-net-strict fake_verbs)
if(NOT CMAKE_UNITY_BUILD)
  # Unoptimized, the reference would take most of a test's time.
  set_source_files_properties(reference.cpp values.cpp PROPERTIES COMPILE_OPTIONS -O2
                              SKIP_PRECOMPILE_HEADERS ON)
endif()
