# On a real GPU this is a test of its own. The suite of the folder above runs it on virtual ones.
tutti_kernel_library(probe_kernels SOURCES probes.cu
  FLAGS ${TUTTI_QUICK_KERNEL_FLAGS} -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/tests)
tutti_test(conformance tutti_test_support probe_kernels)
