# Stand-ins for the CUDA driver and NVML, and the kernels as host C++. scripts/virtual-gpus uses them.
if(NOT TUTTI_HAS_CUDA OR TUTTI_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64
   OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  add_test(NAME virtual_gpus COMMAND ${CMAKE_COMMAND} -E echo
           "Needs a build with CUDA and no sanitizer, by GCC 12 or later for x86-64")
  set_tests_properties(virtual_gpus PROPERTIES SKIP_REGULAR_EXPRESSION "Needs")
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/virtual-gpus)

function(tutti_stand_in target name)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE tutti_options tutti_fmt)
  target_compile_options(${target} PRIVATE -g1)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:--no-undefined)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp)
tutti_stand_in(virtual_cuda cuda ${sources})
tutti_stand_in(virtual_nvml nvidia-ml nvml.cpp driver/machine.cpp)

set(TUTTI_VIRTUAL_KERNEL_FLAGS -O1 -g1 CACHE STRING "For the kernels as host C++; -Og;-g suits gdb")
# An object library is linked after the kernels' objects, as module.cpp must be.
add_library(virtual_module OBJECT device/module.cpp)
target_include_directories(virtual_module PRIVATE ${PROJECT_SOURCE_DIR}/tests)

function(tutti_virtual_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "FLAGS;SOURCES")
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/device/*.cu ${given_SOURCES})
  set(objects "")
  foreach(source IN LISTS kernels)
    get_filename_component(name ${source} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}_${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compile-kernels ${source} ${object} ${CMAKE_CXX_COMPILER}
              -std=c++20 -fPIC -fvisibility=hidden -fno-exceptions -fno-strict-aliasing
              -ffp-contract=off ${TUTTI_VIRTUAL_KERNEL_FLAGS} -I${CMAKE_CURRENT_SOURCE_DIR}/twins
              -I${PROJECT_SOURCE_DIR}/tests -I${PROJECT_SOURCE_DIR}/src
              -I${PROJECT_SOURCE_DIR}/include -DTUTTI_NO_CUDA_HEADERS ${given_FLAGS}
      DEPENDS ${source} compile-kernels
      DEPFILE ${object}.d
      COMMENT "Compiling GPU kernels as host C++: ${target}_${name}")
    list(APPEND objects ${object})
  endforeach()
  add_library(${target} MODULE ${objects})
  string(REPLACE _ - file ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE $<TARGET_OBJECTS:virtual_module> virtual_cuda)
  target_link_options(${target} PRIVATE LINKER:--wrap=__tls_get_addr LINKER:--no-undefined)
  add_dependencies(${target} virtual_module)
endfunction()

tutti_virtual_kernels(virtual_kernels SOURCES conformance/*.cu
  ${PROJECT_SOURCE_DIR}/tests/collectives/*.cu ${PROJECT_SOURCE_DIR}/examples/*.cu)

# The machine xgmi. Only the stage amd of .ci/run builds it, which keeps scripts/test short.
if(TUTTI_HAS_AMD)
  tutti_stand_in(virtual_hip amdhip64 hip/runtime.cpp driver/machine.cpp)
  target_link_libraries(virtual_hip PRIVATE virtual_cuda)
  set_target_properties(virtual_hip PROPERTIES SOVERSION 7)
  tutti_virtual_kernels(virtual_amd_kernels FLAGS -DTUTTI_FOR_AMD -D__gfx942__)
  set_target_properties(virtual_hip virtual_amd_kernels PROPERTIES EXCLUDE_FROM_ALL ON)
  add_custom_target(virtual_amd_gpus DEPENDS virtual_hip virtual_amd_kernels rccl)
  # Programs that were linked with libnccl find librccl under that name there.
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rccl)
  file(CREATE_LINK ../../lib/librccl.so.1 ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rccl/libnccl.so.2 SYMBOLIC)
endif()

add_custom_target(virtual_gpus DEPENDS virtual_kernels virtual_nvml)
add_subdirectory(conformance)
add_subdirectory(model)

add_test(NAME virtual_gpus COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite sample ${PROJECT_BINARY_DIR})
set_tests_properties(virtual_gpus PROPERTIES PROCESSORS 2 TIMEOUT 1200)

# When the kernels count their lines, so does the rest of src/cuda.
if(TUTTI_VIRTUAL_KERNEL_FLAGS MATCHES --coverage)
  target_compile_options(tutti_cuda PRIVATE --coverage -O1)
  target_link_options(tutti_cuda INTERFACE --coverage)
  target_link_options(virtual_kernels PRIVATE --coverage)
endif()
