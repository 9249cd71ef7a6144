// Where a rank's time has gone, as it tells `tutti status` and the program.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "schedule/pattern.h"
#include "schedule/schedule.h"

namespace tutti {

// A duration, or a moment on the clock that the processes of one host share.
using Nanoseconds = int64_t;
inline constexpr Nanoseconds kSecond = 1'000'000'000;

inline Nanoseconds nanoseconds_of(std::chrono::steady_clock::time_point moment) noexcept {
  return moment.time_since_epoch() / std::chrono::nanoseconds(1);
}
inline Nanoseconds nanoseconds_now() noexcept {
  return nanoseconds_of(std::chrono::steady_clock::now());
}
constexpr double to_seconds(Nanoseconds time) noexcept { return double(time) * 1e-9; }

// As in nccl-tests, the size of a call is that of its larger buffer, which has so many segments.
constexpr uint64_t segments_of(Collective kind, int ranks) noexcept {
  return pattern_of(kind).scatters || pattern_of(kind).gathers ? uint64_t(ranks) : 1;
}

// A rank's calls of one kind, of at least `size` bytes and less than twice that.
struct CallFigures {
  // In bytes per second, over all the time in these calls.
  std::optional<double> bus_bandwidth(int ranks) const noexcept;

  Collective kind = Collective::Barrier;
  uint64_t size = 0;
  uint64_t count = 0;
  uint64_t bytes = 0;
  Nanoseconds waiting = 0;
  std::optional<Nanoseconds> moving;  // Unknown where only a GPU sees the calls run.
  std::optional<Algorithm> algorithm;
};

struct Period {
  Nanoseconds length = 0;
  // Less the time that calls overlapped the program's work. On a GPU, only what the CPU sees.
  Nanoseconds in_calls = 0;
  uint64_t calls = 0;
};

// A stretch of time that ends now, in three parts. What shows in all three is no accident.
using TimeWindow = std::array<Period, 3>;
inline constexpr std::array kWindowSeconds{3, 15, 60};

// What the kernel knows of a rank's TCP connections to one peer, in the direction of that peer.
struct LinkFigures {
  int peer = 0;
  uint64_t traffic =
      0;  // Both in bytes per second: what it has sent lately, and how fast that went.
  uint64_t speed = 0;
  Nanoseconds round_trip = 0;  // The shortest.
};

struct TimelineEvent {
  enum class Type : uint8_t {
    Call,     // Or a group's calls of one kind and size.
    Wait,     // The longest within the Call before it.
    Enqueue,  // The program has handed a call to its GPU.
    GpuWait,
  };

  Type type = Type::Call;
  Collective kind = Collective::Barrier;
  uint32_t calls = 0;
  uint64_t bytes = 0;  // Of one segment of each.
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
};

struct Recording {
  bool is_taken = false;  // Another command is recording this rank.
  uint64_t dropped = 0;
  std::vector<TimelineEvent> events;
};

struct RankActivity {
  uint64_t communicator = 0;
  int rank = 0;
  std::vector<CallFigures> figures;
  // One for each of kWindowSeconds, but none goes back past the first call.
  std::array<TimeWindow, kWindowSeconds.size()> windows{};
  std::vector<LinkFigures> links;
  Recording recording;
  std::string name = {};  // Of the communicator, where the program has given one.
};

}  // namespace tutti
