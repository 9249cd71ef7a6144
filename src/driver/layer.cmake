if(NOT TUTTI_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/(api|nvidia)\\.cpp$")
  set_property(TARGET tutti_driver PROPERTY SOURCES ${sources})
endif()
