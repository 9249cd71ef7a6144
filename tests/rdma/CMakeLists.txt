add_library(fake_verbs SHARED fake/api.cpp fake/fabric.cpp)
target_link_libraries(fake_verbs PRIVATE tutti_options Threads::Threads)
target_include_directories(fake_verbs SYSTEM PRIVATE ${TUTTI_VERBS_INCLUDE})

tutti_test(rdma nccl tutti_control fake_verbs)
target_sources(test_rdma PRIVATE ../control/job.cpp ../network/peer.cpp)
target_compile_definitions(test_rdma PRIVATE FAKE_VERBS_LIBRARY="$<TARGET_FILE:fake_verbs>")

add_executable(sums_on_three_hosts softroce/sums_on_three_hosts.c)
target_link_libraries(sums_on_three_hosts PRIVATE nccl tutti_options)
