# Optimizing GoogleTest's expansions would double the time that a build takes. A header that was
# precompiled with -fPIC fits only files that are compiled so.
set(TUTTI_TEST_OPTIONS -O0 -fPIC)
if(TUTTI_SANITIZE MATCHES undefined)
  # Those checks of the tests' own code would double it again.
  list(APPEND TUTTI_TEST_OPTIONS -fno-sanitize=undefined)
endif()
tutti_precompiled_headers(tutti_test_headers ${TUTTI_COMMON_HEADERS} gmock/gmock.h)
target_link_libraries(tutti_test_headers PRIVATE GTest::gmock)
target_compile_options(tutti_test_headers PRIVATE ${TUTTI_TEST_OPTIONS})

# One program per folder. It runs as a single test, since a process per case would be slow.
function(tutti_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE tutti_options tutti_fmt GTest::gmock GTest::gtest_main ${ARGN})
  target_compile_options(test_${name} PRIVATE ${TUTTI_TEST_OPTIONS})
  target_precompile_headers(test_${name} REUSE_FROM tutti_test_headers)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
endfunction()

# A libFuzzer program. Only the fuzz preset has these, as it instruments the libraries too.
function(tutti_fuzzer name source library)
  if(NOT TUTTI_SANITIZE MATCHES fuzzer-no-link)
    return()
  endif()
  add_executable(fuzz_${name} ${source})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE ${library})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

# A Python file that builds on scripted.py. Further arguments name its classes.
find_program(TUTTI_TEST_PYTHON python3)
function(tutti_script_test name file)
  if(NOT TUTTI_TEST_PYTHON)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Needs Python")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
    return()
  endif()
  add_test(NAME ${name} COMMAND ${TUTTI_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests;BUILD_FOLDER=${PROJECT_BINARY_DIR}")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
