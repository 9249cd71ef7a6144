tutti_test(network tutti_control)
target_sources(test_network PRIVATE ../control/job.cpp)
