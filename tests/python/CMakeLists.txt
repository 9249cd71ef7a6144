# These use the package as it lies in the build. scripts/test-wheel runs them on the wheel.
foreach(suite api_arrays api_faults api_requests api_streams torch gpu)
  set(name python_${suite})
  if(NOT TUTTI_TEST_PYTHON OR NOT TARGET tutti_native)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped=1: needs the Python package")
  else()
    add_test(NAME ${name} COMMAND ${TUTTI_TEST_PYTHON} -B -m unittest discover --verbose
             --start-directory ${CMAKE_CURRENT_SOURCE_DIR} --pattern test_${suite}*.py)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_REGULAR_EXPRESSION "skipped=[0-9]"
                       ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
