#include "bench/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "common/input_error.h"
#include "common/own_library.h"

namespace tutti::cli::bench {
namespace {

std::string resolve_library_path(const std::string& path) {
  if (path == "tutti") return own_library_path();
  if (path.empty()) refuse("the library's path is empty");
  // dlopen would look for a bare name everywhere but here.
  const bool is_bare = path.find('/') == std::string::npos;
  return is_bare && access(path.c_str(), R_OK) == 0 ? "./" + path : path;
}

std::string short_name_of(const Library& library) {
  if (library.is_tutti) return "tutti";
  std::string stem = library.path.substr(library.path.rfind('/') + 1);
  stem = stem.substr(0, stem.find(".so"));
  if (stem.starts_with("lib")) stem.erase(0, 3);
  if (stem != "nccl") return stem;
  const int version = library.nccl_version;
  const int major_unit = version < 10000 ? 1000 : 10000;
  return fmt::format("nccl-{}.{}.{}", version / major_unit, version % major_unit / 100,
                     version % 100);
}

}  // namespace

void Library::fail_with(ncclResult_t result, const char* call) const {
  const char* detail = ncclGetLastError == nullptr ? nullptr : ncclGetLastError(nullptr);
  const bool has_detail = detail != nullptr && *detail != '\0';
  fail(result, "{} failed: {}{}{}", call, ncclGetErrorString(result), has_detail ? ": " : "",
       has_detail ? detail : "");
}

Library load_library(const std::string& path) {
  Library library;
  library.path = resolve_library_path(path);
  void* handle = dlopen(library.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) refuse("cannot load {}", dlerror());

#define TUTTI_FIND_NCCL_CALL(name) \
  library.name = reinterpret_cast<decltype(library.name)>(dlsym(handle, #name));
#define TUTTI_REQUIRE_NCCL_CALL(name) \
  if (library.name == nullptr) refuse("{} is no NCCL of 2.7 or later: it lacks " #name, path);
  TUTTI_REQUIRED_NCCL_CALLS(TUTTI_FIND_NCCL_CALL)
  TUTTI_OPTIONAL_NCCL_CALLS(TUTTI_FIND_NCCL_CALL)
  TUTTI_REQUIRED_NCCL_CALLS(TUTTI_REQUIRE_NCCL_CALL)
#undef TUTTI_FIND_NCCL_CALL
#undef TUTTI_REQUIRE_NCCL_CALL

  library.is_tutti = dlsym(handle, "tuttiGetVersion") != nullptr;
  library.check(library.ncclGetVersion(&library.nccl_version), "ncclGetVersion");
  library.name = short_name_of(library);
  return library;
}

// The loader tells files apart by name and inode, so the descriptor stays open.
Library load_copy(const Library& library) {
  Dl_info loaded{};
  dladdr(reinterpret_cast<void*>(library.ncclGetVersion), &loaded);
  const int file = memfd_create("libnccl-copy", MFD_CLOEXEC);
  if (file < 0) fail_with_errno("copying a library");
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  std::filesystem::copy_file(loaded.dli_fname, path,
                             std::filesystem::copy_options::overwrite_existing);
  Library copy = load_library(path);
  copy.path = library.path;
  copy.name = library.name;
  return copy;
}

}  // namespace tutti::cli::bench
