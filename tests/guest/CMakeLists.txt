# These replace malloc and parts of the C library, as a sanitizer does too.
if(TUTTI_SANITIZE)
  add_test(NAME guest COMMAND ${CMAKE_COMMAND} -E echo "Needs a build without sanitizers")
  set_tests_properties(guest PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
  return()
endif()

tutti_test(guest nccl)
# Both halves mostly sleep, so they may as well run side by side.
set_property(TEST guest APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-Injection.*)
add_test(NAME guest_injection COMMAND test_guest --gtest_filter=Injection.*)
set_tests_properties(guest_injection PROPERTIES TIMEOUT 600)
target_sources(test_guest PRIVATE ../support/system.cpp)
# It defines functions of the C library, which no other file should see.
set_source_files_properties(injection.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

add_library(other_nccl MODULE other_nccl.c)
set_target_properties(other_nccl PROPERTIES OUTPUT_NAME nccl C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} SUFFIX .so.2)
target_compile_options(other_nccl PRIVATE -O0)
target_link_options(other_nccl PRIVATE LINKER:-soname,libnccl.so.2)
add_executable(open_by_path open_by_path.c)
target_link_libraries(open_by_path PRIVATE ${CMAKE_DL_LIBS})

add_dependencies(test_guest other_nccl open_by_path tutti)
target_compile_definitions(test_guest PRIVATE OTHER_NCCL="$<TARGET_FILE:other_nccl>")
