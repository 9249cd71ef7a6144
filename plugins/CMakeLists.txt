# The TOML configuration code, which `tutti config` shares with the plugin. toml++ is compiled in,
# so that the plugin is a single file to copy.
file(GLOB sources CONFIGURE_DEPENDS toml_config/*.cpp)
add_library(tutti_toml_config STATIC ${sources})
target_precompile_headers(tutti_toml_config REUSE_FROM tutti_headers)
target_include_directories(tutti_toml_config PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(tutti_toml_config SYSTEM PRIVATE ${TUTTI_TOML_INCLUDE})
target_link_libraries(tutti_toml_config PUBLIC tutti_plugin)

add_library(nccl-env-tutti MODULE env_tutti.cpp)
target_link_libraries(nccl-env-tutti PRIVATE tutti_toml_config tutti_own_runtime)
# nodelete: a watcher that is stuck on a dead file server outlives finalize.
target_link_options(nccl-env-tutti PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/env_tutti.map
  LINKER:--gc-sections LINKER:-z,nodelete)

add_library(nccl-env-example MODULE example/env_example.c)
target_link_libraries(nccl-env-example PRIVATE tutti_options)
