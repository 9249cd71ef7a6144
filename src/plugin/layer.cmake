# NVTX is only headers, and comes with the CUDA toolkit.
find_path(TUTTI_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${TUTTI_CUDA_INCLUDE}
          PATHS /usr/local/cuda/include)
if(TUTTI_NVTX_INCLUDE)
  target_include_directories(tutti_plugin SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE})
endif()
set_source_files_properties(plugin/nvtx.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_HAS_NVTX=$<BOOL:${TUTTI_NVTX_INCLUDE}> SKIP_PRECOMPILE_HEADERS ON)
