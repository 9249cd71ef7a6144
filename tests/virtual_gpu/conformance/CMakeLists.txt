# On a real GPU this is a test of its own. The suite of the folder above runs it on virtual ones.
set(image ${CMAKE_CURRENT_BINARY_DIR}/probes.fatbin)
list(GET TUTTI_CUDA_ARCHITECTURES 0 oldest)
add_custom_command(
  OUTPUT ${image}
  COMMAND ${TUTTI_NVCC} -fatbin -std=c++20 --expt-relaxed-constexpr -arch=sm_${oldest}
          -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/tests -MD -MF ${image}.d -o ${image}
          ${CMAKE_CURRENT_SOURCE_DIR}/probes.cu
  DEPENDS probes.cu
  DEPFILE ${image}.d
  COMMENT "Compiling GPU kernels: probes")
tutti_test(conformance tutti_test_support)
target_sources(test_conformance PRIVATE ${image})
target_compile_definitions(test_conformance PRIVATE PROBES_IMAGE="${image}")
