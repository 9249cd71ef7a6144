#include "common/own_library.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "common/input_error.h"

namespace tutti::cli {

std::string own_library_path() {
  std::array<char, PATH_MAX> resolved{};
  std::string prefix = realpath("/proc/self/exe", resolved.data()) ? resolved.data() : "";
  prefix = prefix.substr(0, prefix.rfind('/'));
  prefix = prefix.substr(0, prefix.rfind('/'));
  // An installed tree comes first, since its lib/ may hold NVIDIA's library.
  for (const char* folder : {"lib/tutti", "lib"}) {
    std::string path = fmt::format("{}/{}/libnccl.so.2", prefix, folder);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  refuse(
      "Tutti's libnccl.so.2 is in neither {0}/lib/tutti nor {0}/lib; build it, or name one with "
      "--library",
      prefix);
}

}  // namespace tutti::cli
