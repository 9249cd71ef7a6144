# Each loops_*.cpp is built for its own instruction set, so it cannot join a unity build.
set_source_files_properties(reduce/loops_portable.cpp reduce/loops_avx2.cpp reduce/loops_avx512.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set_source_files_properties(reduce/loops_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(reduce/loops_avx512.cpp PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
endif()
# Unoptimized vector code is too slow even for tests.
target_compile_options(tutti_reduce PRIVATE $<$<CONFIG:Debug>:-O1>)
