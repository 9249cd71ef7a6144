if(TUTTI_HAS_CUDA)
  add_executable(call_time call_time.cpp)
  target_link_libraries(call_time PRIVATE tutti_driver)
  add_executable(paced_gpu_job paced_gpu_job.cpp)
  target_link_libraries(paced_gpu_job PRIVATE nccl tutti_driver)
endif()

add_executable(paced_job paced_job.c)
set_target_properties(paced_job PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(paced_job PRIVATE tutti_options nccl)

add_executable(table_costs table_costs.cpp)
target_link_libraries(table_costs PRIVATE tutti_options nccl)

# Its socket functions stand in for the C library's, in the libnccl that it opens.
add_executable(init_cost init_cost.cpp)
target_link_libraries(init_cost PRIVATE tutti_options ${CMAKE_DL_LIBS})
set_target_properties(init_cost PROPERTIES ENABLE_EXPORTS ON)
