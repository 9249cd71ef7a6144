#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/types.h"
#include "bench/device.h"
#include "common/input_error.h"
#include "common/units.h"

namespace tutti::cli::bench {
namespace {

class HostDevice final : public Device {
 public:
  DeviceInfo info() const override {
    DeviceInfo found{.number = std::max(sched_getcpu(), 0)};
    found.bus = {"cpu"};  // GCC 11 takes no string in a designated initializer.
    found.name = {"host CPU"};
    return found;
  }

  Memory allocate(size_t bytes) override {
    constexpr size_t kPageBytes = 4096;
    void* memory = std::aligned_alloc(kPageBytes, round_up(bytes, kPageBytes));
    if (memory == nullptr) refuse("cannot allocate {}; lower -e", format_size(double(bytes)));
    return {static_cast<std::byte*>(memory), [](std::byte* base) { std::free(base); }};
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void fill(std::span<std::byte> to, std::span<const std::byte> period) override {
    for (size_t at = 0; at < to.size(); at += period.size()) {
      std::memcpy(&to[at], period.data(), std::min(period.size(), to.size() - at));
    }
  }

  void begin_capture() override { refuse("graphs need a GPU"); }
  std::unique_ptr<Graph> end_capture() override { refuse("graphs need a GPU"); }
};

}  // namespace

std::unique_ptr<Device> open_host() { return std::make_unique<HostDevice>(); }

}  // namespace tutti::cli::bench
