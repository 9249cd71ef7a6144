// One rank's use of a profiler plugin, whatever its version.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/call.h"
#include "base/settings.h"
#include "plugin/profiler_abi.h"
#include "tuning/choice.h"

namespace tutti {

struct ProfiledRank {
  std::string communicator_name;
  uint64_t communicator_id = 0;
  int hosts = 1;
  int ranks = 1;
  int rank = 0;
};

struct ProfiledCall {
  Call call;
  std::optional<Choice> choice{};
  uint64_t sequence_number = 0;  // Among the communicator's calls of this kind.
  uint64_t user_tag = 0;
  bool is_captured = false;
  bool is_timed = false;  // A kernel event will follow.
};

// A start gives the event's handle, or null if the plugin does not want the event. The other
// functions pass over a null one. Any thread may call any of them.
class ProfilerPlugin {
 public:
  // Null if there is none. One that was asked for and does not work gets a warning.
  static std::unique_ptr<ProfilerPlugin> open(const Settings& settings, ProfiledRank rank);
  ProfilerPlugin(const profiler::Functions& functions, int version, ProfiledRank rank) noexcept
      : functions_(functions), version_(version), rank_(std::move(rank)) {}
  ProfilerPlugin(const ProfilerPlugin&) = delete;
  ~ProfilerPlugin();

  // The events to give, which are those that the plugin now asks for and their ancestors.
  int wanted_events() const noexcept;

  void* start_group_api(int depth, bool is_captured) const noexcept;
  void* start_call_api(void* group_api, const ProfiledCall& call) const noexcept;
  void* start_group() const noexcept;
  void* start_call(void* call_api, void* group, const ProfiledCall& call) const noexcept;
  void* start_launch(void* group_api, void* stream) const noexcept;
  void* start_kernel(void* call, uint64_t nanoseconds) const noexcept;

  void record(void* event, profiler::EventState state) const noexcept;
  void stop_kernel(void* event, uint64_t nanoseconds) const noexcept;
  void stop(void* event) const noexcept;

 private:
  ncclResult_t init();
  profiler::Event event_of(profiler::EventType type, void* parent) const noexcept;
  void* start(profiler::Event& event) const noexcept;
  void describe_collective(profiler::Event& event, void* group,
                           const ProfiledCall& call) const noexcept;
  void describe_transfer(profiler::Event& event, void* group,
                         const ProfiledCall& call) const noexcept;

  const profiler::Functions& functions_;
  const int version_;
  const ProfiledRank rank_;  // A plugin may keep the pointer to the name.
  int* mask_ = nullptr;
  void* context_ = nullptr;
};

}  // namespace tutti
