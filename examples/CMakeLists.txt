# Each example is one program, which the tests run on the CPU and, where there is one, on the GPU.
if(TUTTI_HAS_CUDA)
  find_library(TUTTI_CUDART cudart_static
               HINTS ${TUTTI_CUDA_INCLUDE}/../lib64 ${TUTTI_CUDA_INCLUDE}/../lib)
endif()
set(with_cuda OFF)
if(TUTTI_HAS_CUDA AND TUTTI_CUDART)
  set(with_cuda ON)
endif()

function(tutti_example_program name source)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES LINKER_LANGUAGE CXX UNITY_BUILD OFF)
  target_link_libraries(example_${name} PRIVATE tutti_options nccl)
  if(with_cuda)
    target_compile_definitions(example_${name} PRIVATE WITH_CUDA=1)
    target_link_libraries(example_${name} PRIVATE ${TUTTI_CUDART} rt)
  endif()
endfunction()

# Further arguments are the command that starts the program.
function(tutti_example name source)
  tutti_example_program(${name} ${source})
  foreach(device host gpu)
    add_test(NAME example_${name}_${device} COMMAND ${ARGN} $<TARGET_FILE:example_${name}>)
    set_tests_properties(example_${name}_${device} PROPERTIES TIMEOUT 120
                         ENVIRONMENT "TUTTI_DEVICE=${device};NCCL_SOCKET_IFNAME=lo")
  endforeach()
  set_tests_properties(example_${name}_gpu PROPERTIES
                       SKIP_REGULAR_EXPRESSION "this process sees none;built without CUDA")
endfunction()

tutti_example(one_process one_process.cpp)
tutti_example(recovery recovery.cpp)
# tests/hosts runs these two together.
tutti_example_program(server server.cpp)
tutti_example_program(client client.cpp)

if(with_cuda)
  # It has a kernel. Newer GPUs compile the PTX that comes with this architecture.
  add_custom_command(
    OUTPUT overlap.o
    COMMAND ${TUTTI_NVCC} -x cu -std=c++17 -arch=sm_75 -DWITH_CUDA=1 -DTUTTI_NO_CUDA_HEADERS
            -I${PROJECT_SOURCE_DIR}/include -c ${CMAKE_CURRENT_SOURCE_DIR}/overlap.cpp -o overlap.o
    DEPENDS overlap.cpp platform.h
    VERBATIM)
  tutti_example(overlap ${CMAKE_CURRENT_BINARY_DIR}/overlap.o)
else()
  tutti_example(overlap overlap.cpp)
endif()

# It uses CUDA's driver and not its runtime, so the suite of the virtual GPUs can run it.
find_library(TUTTI_CUDA_STUB cuda HINTS ${TUTTI_CUDA_INCLUDE}/../lib64/stubs ${TUTTI_CUDA_INCLUDE}/../lib/stubs)
if(TUTTI_HAS_CUDA AND TUTTI_CUDA_STUB)
  tutti_kernel_library(fused_norm_kernels SOURCES fused_norm_kernels.cu FLAGS ${TUTTI_QUICK_KERNEL_FLAGS})
  add_executable(example_fused_norm fused_norm.cpp)
  # By name, as a full path would put the stub's folder on the program's search path.
  get_filename_component(stubs ${TUTTI_CUDA_STUB} DIRECTORY)
  target_link_libraries(example_fused_norm PRIVATE tutti_options nccl fused_norm_kernels -L${stubs} cuda)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND AND MPIEXEC_EXECUTABLE)
  tutti_example(process_per_rank process_per_rank.cpp
                ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3)
  target_link_libraries(example_process_per_rank PRIVATE MPI::MPI_CXX)
  # Lets Open MPI 4 and 5 run in a small container, and keeps them on loopback.
  set_property(TEST example_process_per_rank_host example_process_per_rank_gpu APPEND PROPERTY
               ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
               OMPI_MCA_rmaps_base_oversubscribe=1
               PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
               OMPI_MCA_plm_rsh_agent= OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
               OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo)
else()
  add_test(NAME example_process_per_rank COMMAND ${CMAKE_COMMAND} -E echo "MPI is not installed")
  set_tests_properties(example_process_per_rank PROPERTIES SKIP_REGULAR_EXPRESSION "not installed")
endif()
