#include "run/environment.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/launch.h"
#include "common/output.h"
#include "control/messages/identity.h"

namespace tutti::cli {
namespace {

int find_free_port() {
  const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, length) != 0 || getsockname(probe.get(), generic, &length) != 0) {
    fail_with_errno("finding a free port");
  }
  return ntohs(address.sin_port);
}

// The ranks are a job of their own, so they must not find an outer torchrun's store.
void leave_outer_job() {
  const std::optional<Launch> outer = find_launch();
  if (!outer) return;
  if (outer->size > 1 && outer->rank == 0) {
    print_error("run", fmt::format("with -n, each of the {} processes of {} starts a separate job; "
                                   "leave -n out to make them one",
                                   outer->size, outer->launcher));
  }
  if (outer->size > 1 || std::getenv("RANK") != nullptr) unsetenv("MASTER_PORT");
  for (const char* name :
       {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE",
        "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_RANK", "ROLE_WORLD_SIZE"}) {
    unsetenv(name);
  }
}

// A bare name is left to the loader; a path must survive a change of folder.
std::string lasting_path_of(const std::string& library) {
  std::array<char, PATH_MAX> resolved{};
  const bool is_path = library.find('/') != std::string::npos;
  return is_path && realpath(library.c_str(), resolved.data()) ? resolved.data() : library;
}

}  // namespace

Fd preload(const std::string& library) {
  std::string path = lasting_path_of(library);
  Fd held;
  if (path.find_first_of(" :") != std::string::npos) {  // LD_PRELOAD splits at both.
    held = Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    path = fmt::format("/proc/{}/fd/{}", getpid(), held.get());
  }
  // Last, since a sanitizer's runtime insists on being first; but ahead of another libnccl.
  const char* present = std::getenv("LD_PRELOAD");
  const std::string others = present == nullptr ? "" : present;
  if (!others.empty()) {
    const bool has_rival =
        others.find("libnccl") != std::string::npos || others.find("librccl") != std::string::npos;
    path = has_rival ? path + ":" + others : others + ":" + path;
  }
  setenv("LD_PRELOAD", path.c_str(), 1);
  return held;
}

void redirect_other_names(const std::string& library, bool is_own) {
  if (std::getenv("VLLM_NCCL_SO_PATH") != nullptr)
    setenv("VLLM_NCCL_SO_PATH", lasting_path_of(library).c_str(), 1);
  if (!is_own) return;  // Another's folder may hold much else.
  const std::string folder = library.substr(0, library.rfind('/'));
  if (folder.find_first_of(":;$") != std::string::npos) return;
  const char* present = std::getenv("LD_LIBRARY_PATH");
  const bool has_others = present != nullptr && *present != '\0';
  setenv("LD_LIBRARY_PATH", (has_others ? folder + ":" + present : folder).c_str(), 1);
}

std::string name_for_job() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return fmt::format("{}-{}", getpid(), now);
}

void describe_world(int ranks) {
  leave_outer_job();
  setenv(kRunJobVariable, name_for_job().c_str(), 1);
  setenv("WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  setenv("LOCAL_WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  const char* port = std::getenv("MASTER_PORT");
  if (port == nullptr || *port == '\0')
    setenv("MASTER_PORT", std::to_string(find_free_port()).c_str(), 1);
  setenv("TUTTI_SECRET", random_secret().c_str(), 0);
  if (ranks > 1) setenv("OMP_NUM_THREADS", "1", 0);
  setenv("PYTHONUNBUFFERED", "1", 0);  // Python would hold its output back, as that is now a pipe.
}

}  // namespace tutti::cli
