target_include_directories(tutti_cli_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_cli_common
  PUBLIC tutti_driver PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 takes long to optimize, and reads one command line.
set_source_files_properties(common/command.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O0>)
