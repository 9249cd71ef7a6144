tutti_test(doctor tutti_cli_doctor)
target_sources(test_doctor PRIVATE ../bench/shell.cpp)
target_link_libraries(test_doctor PRIVATE shell_test_paths)

# A driver that describes three GPUs, and can run nothing.
add_library(fake_driver SHARED fake_driver.c)
set_target_properties(fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

add_dependencies(test_doctor fake_driver fake_verbs)
target_compile_definitions(test_doctor PRIVATE
  FAKE_VERBS_LIBRARY="$<TARGET_FILE:fake_verbs>"
  FAKE_DRIVER_FOLDER="$<TARGET_FILE_DIR:fake_driver>")
