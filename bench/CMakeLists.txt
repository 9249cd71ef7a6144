if(TUTTI_HAS_CUDA)
  add_executable(call_time call_time.cpp)
  target_link_libraries(call_time PRIVATE tutti_driver)
endif()

add_executable(paced_job paced_job.c)
set_target_properties(paced_job PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(paced_job PRIVATE tutti_options nccl)
