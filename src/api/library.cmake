# libnccl.so.2: the C entry points, over all the layers.
file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)

add_library(nccl SHARED ${sources})
add_library(Tutti::nccl ALIAS nccl)
target_link_libraries(nccl PRIVATE tutti_comm tutti_own_runtime)
target_include_directories(nccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(nccl PROPERTIES
  SOVERSION 2 CXX_VISIBILITY_PRESET default LINK_DEPENDS ${exports})
# nodelete: the library's threads and exit handlers outlive a dlclose.
target_link_options(nccl PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)

if(TUTTI_SANITIZE)
  # A C caller may put any integer in an enum, and gets an error for it.
  target_compile_options(nccl PRIVATE -fno-sanitize=enum)
else()
  target_compile_definitions(nccl PRIVATE TUTTI_OWN_RUNTIME)
endif()
# After dlopen, glibc allocates each thread's thread_local variables at their first use, and ends the
# process if it cannot. One TLS descriptor makes it place them with the threads themselves instead,
# as long as they stay under about 500 bytes. Other machines use descriptors by default.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(nccl PRIVATE -mtls-dialect=gnu2)
endif()

# The project's own code includes CUDA's headers only where it uses them.
target_compile_definitions(tutti_options INTERFACE TUTTI_NO_CUDA_HEADERS)
