tutti_test(profiler nccl tutti_comm)
target_sources(test_profiler PRIVATE ../comm/ranks.cpp)

# libnccl-profiler-recorder-vN.so exports that version.
foreach(version RANGE 1 7)
  add_library(nccl-profiler-recorder-v${version} MODULE tools/recorder.c)
  target_compile_definitions(nccl-profiler-recorder-v${version} PRIVATE VERSION=${version})
  set_target_properties(nccl-profiler-recorder-v${version} PROPERTIES C_VISIBILITY_PRESET default)
  add_dependencies(test_profiler nccl-profiler-recorder-v${version})
endforeach()

if(TUTTI_NVTX_INCLUDE)
  add_library(nvtx_recorder MODULE tools/nvtx_recorder.c)
  target_include_directories(nvtx_recorder SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE})
  set_target_properties(nvtx_recorder PROPERTIES C_VISIBILITY_PRESET default)
  add_dependencies(test_profiler nvtx_recorder)
  target_compile_definitions(test_profiler PRIVATE NVTX_RECORDER="$<TARGET_FILE:nvtx_recorder>")
endif()
