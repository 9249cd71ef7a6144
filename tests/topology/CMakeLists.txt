tutti_test(topology tutti_control tutti_cli_common shell_test_paths)
target_sources(test_topology PRIVATE ../bench/shell.cpp)

function(topology_mock name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE tutti_options)
  set_target_properties(${name} PROPERTIES
    C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(test_topology ${name})
endfunction()

topology_mock(fake_nvml fake_nvml.c)
foreach(version 3 4 5 6)
  topology_mock(nccl-tuner-v${version} mock_tuner.c)
  target_compile_definitions(nccl-tuner-v${version} PRIVATE VERSION=${version})
endforeach()

target_compile_definitions(test_topology PRIVATE
  FAKE_NVML="$<TARGET_FILE:fake_nvml>"
  MOCK_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
  TUTTI_SAMPLE_TOPOLOGIES="${PROJECT_SOURCE_DIR}/../shared/topologies")
