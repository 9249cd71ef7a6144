#include "base/error.h"

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "base/memory_reserve.h"

namespace tutti {

bool is_shortage(int error) noexcept {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
         error == ETOOMANYREFS;
}

std::string describe_errno(std::string_view action, int error) {
  const std::string reason = std::generic_category().message(error);
  rlimit limit{};
  if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    return fmt::format("{}: {}; RLIMIT_NOFILE is {}, raise it with ulimit -n", action, reason,
                       limit.rlim_cur);
  }
  return fmt::format("{}: {}", action, reason);
}

void fail_with_errno(std::string_view action) {
  const int error = errno;
  const ReserveAccess reserve;
  throw Error(ncclSystemError, describe_errno(action, error));
}

}  // namespace tutti
