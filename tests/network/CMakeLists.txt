tutti_test(network nccl tutti_control)
target_sources(test_network PRIVATE ../control/job.cpp)

# libnccl-net-strict.so exports every version, and libnccl-net-strict-vN.so only that one.
add_library(strict_net OBJECT strict/gpu.cpp strict/plugin.cpp strict/wire.cpp)
target_link_libraries(strict_net PUBLIC tutti_options ${CMAKE_DL_LIBS})
set_target_properties(strict_net PROPERTIES POSITION_INDEPENDENT_CODE ON)
foreach(version "" -v8 -v9 -v10 -v11)
  set(plugin nccl-net-strict${version})
  string(REPLACE "-" "_" suffix "${version}")
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${plugin}.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ncclNetPlugin${suffix}*; local: *; };\n")
  add_library(${plugin} MODULE)
  target_link_libraries(${plugin} PRIVATE strict_net)
  target_link_options(${plugin} PRIVATE LINKER:--version-script=${exports})
  add_dependencies(test_network ${plugin})
endforeach()

# A driver that only describes GPUs.
add_library(described_gpus SHARED described_gpus.c)
set_target_properties(described_gpus PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
add_dependencies(test_network described_gpus)
target_compile_definitions(test_network PRIVATE DESCRIBED_GPUS="$<TARGET_FILE:described_gpus>"
  STRICT_PLUGIN="$<TARGET_FILE:nccl-net-strict>")

tutti_fuzzer(messages fuzz/fuzz_messages.cpp tutti_control)
