if(TUTTI_HAS_CUDA)
  add_executable(call_time call_time.cpp)
  target_link_libraries(call_time PRIVATE tutti_driver)
endif()
