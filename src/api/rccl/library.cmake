# librccl.so.1. It shares libnccl's objects, but for the GPU executor and its kernels.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)

add_library(rccl SHARED ${CMAKE_CURRENT_LIST_DIR}/entry_points.cpp $<TARGET_OBJECTS:nccl>)
# The file alone, as the target would bring NVIDIA's executor along.
target_link_libraries(rccl PRIVATE $<TARGET_FILE:tutti_comm> tutti_amd_executor tutti_own_runtime)
add_dependencies(rccl tutti_comm)
target_include_directories(rccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(rccl PROPERTIES
  SOVERSION 1 CXX_VISIBILITY_PRESET default LINK_DEPENDS ${exports})
target_link_options(rccl PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
