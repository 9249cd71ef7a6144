#include <sys/stat.h>

#include "common/input_error.h"
#include "control/messages/wire.h"
#include "control/process/dump_writer.h"
#include "status/evidence.h"
#include "status/files.h"

namespace tutti::cli::status {
namespace {

constexpr size_t kMaxBytesOfDumps = size_t{2} << 30;

std::vector<std::string> list_dumps(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) {
    refuse("cannot read '{}': {}; give one pid or a folder of dumps, or nothing to list your jobs",
           path, std::strerror(errno));
  }
  if (!S_ISDIR(facts.st_mode)) return {path};
  std::vector<std::string> paths = list_folder(path);
  if (paths.empty() && errno != 0) refuse("cannot read '{}': {}", path, std::strerror(errno));
  std::erase_if(paths, [](const std::string& name) { return !name.ends_with(kDumpSuffix); });
  if (paths.empty()) {
    refuse(
        "'{}' holds no dump; ranks write them on a stall or a fault, where TUTTI_DUMP_DIR is set",
        path);
  }
  for (std::string& name : paths) name.insert(0, path.ends_with('/') ? path : path + '/');
  return paths;
}

}  // namespace

Evidence read_dumps(const std::string& path) {
  Evidence evidence;
  size_t total = 0;
  for (const std::string& file : list_dumps(path)) {
    try {
      const ByteString bytes = read_whole_file(file);
      evidence.testimonies.push_back(wire::parse_dump(bytes));
      total += bytes.size();
    } catch (const std::runtime_error& error) {
      evidence.warnings.push_back(fmt::format("cannot use '{}': {}", file, error.what()));
    }
    if (total > kMaxBytesOfDumps) {
      refuse("'{}' holds over 2 GiB of dumps; move those of older jobs elsewhere", path);
    }
  }
  if (evidence.testimonies.empty()) refuse("{}", evidence.warnings.front());
  return evidence;
}

}  // namespace tutti::cli::status
