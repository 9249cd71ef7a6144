tutti_test(collectives tutti_test_support)
# Its ranks keep every core busy.
set_tests_properties(collectives PROPERTIES PROCESSORS 2 TIMEOUT 1200)
if(TUTTI_HAS_CUDA)
  tutti_kernel_library(client_kernels SOURCES client_kernels.cu
    FLAGS ${TUTTI_QUICK_KERNEL_FLAGS} -I${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_collectives PRIVATE client_kernels)
endif()
