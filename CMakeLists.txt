cmake_minimum_required(VERSION 3.22)
project(Tutti VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Collective communication with the C interface of NCCL")

option(TUTTI_CUDA "Build the GPU executor where nvcc is found" ON)
option(TUTTI_TESTS "Build the tests and examples" ON)
option(TUTTI_WERROR "Treat compiler warnings as errors" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/Dependencies.cmake)
include(cmake/Options.cmake)
include(cmake/Fmt.cmake)
include(cmake/Cuda.cmake)
include(cmake/Precompiled.cmake)

add_subdirectory(src)
add_subdirectory(cli)
add_subdirectory(plugins)
include(cmake/Install.cmake)
if(TUTTI_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
