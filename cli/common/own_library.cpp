#include "common/own_library.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "common/input_error.h"
#include "driver/vendor.h"

namespace tutti::cli {
namespace {

std::string own_prefix() {
  std::array<char, PATH_MAX> resolved{};
  std::string prefix = realpath("/proc/self/exe", resolved.data()) ? resolved.data() : "";
  prefix = prefix.substr(0, prefix.rfind('/'));
  return prefix.substr(0, prefix.rfind('/'));
}

// Empty if there is none. An installed tree comes first, since its lib/ may hold the vendor's.
std::string find_own_library() {
  for (const char* folder : {"lib/tutti", "lib"}) {
    std::string path =
        fmt::format("{}/{}/{}", own_prefix(), folder, driver::vendor_facts().library);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return "";
}

}  // namespace

void choose_own_vendor() {
  driver::choose_vendor(driver::vendor_of_machine());
  if (find_own_library().empty()) driver::choose_vendor(driver::Vendor::Nvidia);
}

std::string own_library_path() {
  if (std::string path = find_own_library(); !path.empty()) return path;
  refuse(
      "Tutti's libnccl.so.2 is in neither {0}/lib/tutti nor {0}/lib; build it, or name one with "
      "--library",
      own_prefix());
}

}  // namespace tutti::cli
