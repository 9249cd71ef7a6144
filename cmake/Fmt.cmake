# tutti_fmt: fmt, linked statically.

# What fmt_once.cpp instantiates is not public, so other releases take the slower header-only mode.
if(fmt_VERSION VERSION_GREATER_EQUAL 9 AND fmt_VERSION VERSION_LESS 11)
  add_library(tutti_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_once.cpp)
  target_include_directories(tutti_fmt SYSTEM PUBLIC
    $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(tutti_fmt ALIAS fmt::fmt-header-only)
endif()
