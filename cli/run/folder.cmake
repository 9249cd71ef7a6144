target_link_libraries(tutti_cli_run PUBLIC tutti_cli_bench)

# What `tutti run` names in LD_AUDIT. It lies beside libnccl.so.2, and links nothing at all.
add_library(tutti-redirect MODULE ${CMAKE_CURRENT_LIST_DIR}/redirect.c)
set_target_properties(tutti-redirect PROPERTIES C_VISIBILITY_PRESET default)
target_compile_options(tutti-redirect PRIVATE -Wall -Wextra -ffreestanding -fno-stack-protector -fno-sanitize=all)
target_link_options(tutti-redirect PRIVATE -nostdlib -fno-sanitize=all LINKER:--no-undefined)
add_dependencies(tutti tutti-redirect)
