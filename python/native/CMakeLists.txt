# tutti._native, for the python3 on the PATH. The C library needs none of this.
find_program(Python_EXECUTABLE python3)
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  find_package(nanobind 3.1 CONFIG QUIET
               HINTS ${PROJECT_SOURCE_DIR}/build-nanobind ${Python_SITELIB} PATH_SUFFIXES nanobind/cmake)
endif()
if(NOT nanobind_FOUND)
  message(WARNING "The Python package is left out, as it needs Python's headers and nanobind 3.1. "
                  "scripts/build installs both.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(tutti_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(tutti_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tutti_native PRIVATE tutti_options)
target_link_options(tutti_native PRIVATE
  -static-libstdc++ LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tutti_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
# clang-tidy checks all files that have a compile command.
get_directory_property(nanobind_targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM nanobind_targets tutti_native)
set_target_properties(${nanobind_targets} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(tutti_python tutti_native)
