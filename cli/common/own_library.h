#pragma once

#include <string>

namespace tutti::cli {

// The machine's vendor, if Tutti's library for it was built. libnccl.so.2 serves the CPUs of any.
void choose_own_vendor();

// The path of the libnccl.so.2, or on a machine with AMD's GPUs the librccl.so.1, that was built or
// installed with this program. Throws InputError.
std::string own_library_path();

}  // namespace tutti::cli
