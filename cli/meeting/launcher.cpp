#include "meeting/launcher.h"

#include <cstdlib>
#include <functional>

#include "base/launch.h"
#include "common/input_error.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr int kLastPort = 65535;

std::optional<MeetingPoint> meeting_point_of(const Launch& launch) {
  if (launch.is_on_one_host) return MeetingPoint{"", launch.local_job};
  if (launch.first_host.empty()) return std::nullopt;
  if (std::getenv("MASTER_ADDR") == nullptr) {
    const size_t port = 20000 + std::hash<std::string>()(launch.job) % 9000;
    return MeetingPoint{launch.first_host, std::to_string(port)};
  }
  const int taken = launch.master_port.value_or(29500);  // By torchrun's store.
  return MeetingPoint{launch.first_host, std::to_string(taken + (taken < kLastPort ? 1 : -1))};
}

}  // namespace

std::optional<Launcher> find_launcher() {
  const std::optional<Launch> launch = find_launch();
  if (!launch) return std::nullopt;
  return Launcher{launch->launcher, launch->job, launch->rank, launch->size,
                  meeting_point_of(*launch)};
}

MeetingPoint choose_meeting_point(const Launcher& launcher,
                                  const std::optional<MeetingPoint>& given) {
  if (given) return *given;
  if (launcher.meeting_point) return *launcher.meeting_point;
  refuse("{} does not say where its first process runs; add --rendezvous HOST:PORT", launcher.name);
}

MeetingPoint parse_meeting_point(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0) refuse("'{}' is not HOST:PORT", text);
  std::string_view host = text.substr(0, colon);
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    host = host.substr(1, host.size() - 2);
  }
  return {std::string(host), std::to_string(parse_integer(text.substr(colon + 1), 1, kLastPort))};
}

std::vector<std::string> hosts_of_slurm_step() {
  const char* list = std::getenv("SLURM_STEP_NODELIST");
  return expand_slurm_hosts(list == nullptr ? "" : list);
}

}  // namespace tutti::cli
