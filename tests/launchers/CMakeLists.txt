add_executable(sum_ranks sum_ranks.c)
set_target_properties(sum_ranks PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(sum_ranks PRIVATE tutti_options nccl)

# A test per launcher, so that each one that is absent shows as skipped.
foreach(case Variables TuttiRun Torchrun OpenMpi Mpich Slurm)
  string(TOLOWER launchers_${case} name)
  tutti_script_test(${name} test_launchers.py ${case})
endforeach()
