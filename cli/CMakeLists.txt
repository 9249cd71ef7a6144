# The tutti command. Each folder is a static library, tutti_cli_<folder>, that links
# tutti_cli_common; an optional <folder>/folder.cmake links whatever else it needs.
add_executable(tutti main.cpp)
target_link_libraries(tutti PRIVATE tutti_own_runtime)

file(GLOB all_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(TRANSFORM all_sources REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
file(GLOB adjustments CONFIGURE_DEPENDS */folder.cmake)

foreach(folder IN LISTS folders)
  file(GLOB sources ${folder}/*.cpp)
  add_library(tutti_cli_${folder} STATIC ${sources})
  target_precompile_headers(tutti_cli_${folder} REUSE_FROM tutti_headers)
  if(NOT folder STREQUAL common)
    target_link_libraries(tutti_cli_${folder} PUBLIC tutti_cli_common)
  endif()
  # Only these run inside a measurement, and the others compile sooner this way. At that level
  # GCC takes a moved variant for uninitialized.
  if(NOT folder MATCHES "^(bench|meeting|tune)$")
    target_compile_options(tutti_cli_${folder} PRIVATE $<$<CONFIG:Release>:-O1>
      $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-Wno-maybe-uninitialized>)
  endif()
  target_link_libraries(tutti PRIVATE tutti_cli_${folder})
endforeach()
foreach(adjustment IN LISTS adjustments)
  include(${adjustment})
endforeach()
