# Parsing the standard headers and GoogleTest takes half of a file's compile time, so targets share
# precompiled copies. A file whose flags do not fit them reads the headers as usual.
set(CMAKE_PCH_WARN_INVALID OFF)
set(TUTTI_COMMON_HEADERS
  algorithm array atomic chrono climits cmath condition_variable functional map memory mutex numeric
  optional set span stdexcept string string_view thread unordered_map variant vector fmt/core.h)

# Makes a target for other targets to name in `target_precompile_headers(... REUSE_FROM name)`.
function(tutti_precompiled_headers name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  file(CONFIGURE OUTPUT ${name}.c CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  target_link_libraries(${name} PRIVATE tutti_options tutti_fmt)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF OPTIMIZE_DEPENDENCIES ON)
  list(TRANSFORM ARGN REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>" OUTPUT_VARIABLE headers)
  # CMake needs a header for each language of a target that reuses these.
  target_precompile_headers(${name} PRIVATE ${headers} "$<$<COMPILE_LANGUAGE:C>:<stddef.h$<ANGLE-R>>")
  # No two precompiled files are alike. With pch_external_checksum, ccache hashes this one instead.
  file(CONFIGURE OUTPUT CMakeFiles/${name}.dir/cmake_pch.hxx.gch.sum
       CONTENT "${ARGN} ${fmt_VERSION} ")
endfunction()

tutti_precompiled_headers(tutti_headers ${TUTTI_COMMON_HEADERS})
