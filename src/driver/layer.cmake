if(NOT TUTTI_HAS_CUDA)
  set_property(TARGET tutti_driver PROPERTY SOURCES driver/nvml.cpp driver/probe.cpp)
endif()
