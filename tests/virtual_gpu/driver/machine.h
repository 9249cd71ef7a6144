// The GPUs that this process seems to have, as scripts/virtual-gpus describes them in the
// environment.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vgpu {

// GPUs are numbered as NVML numbers them, alike in every process. Only the API deals in ordinals.
using GpuSet = uint64_t;
inline constexpr int kHost = -1;  // In place of a GPU's number.
constexpr GpuSet only(int gpu) { return GpuSet{1} << gpu; }

enum class Link { None, Pcie, Nvlink, DropsWrites };

struct Model {
  const char* name;
  int architecture;  // As in sm_90.
  int multiprocessors;
};

class Machine {
 public:
  static const Machine& get();

  int gpus() const { return gpus_; }
  uint64_t seed() const { return seed_; }  // With 0, the order is fixed and no store is late.
  Model model(int gpu) const;
  Link link(int from, int to) const;
  bool has_switch() const;
  bool is_amd() const { return kind_ == Kind::Xgmi; }
  int lanes() const { return is_amd() ? 64 : 32; }
  size_t whole_line_bytes() const { return is_amd() ? 64 : 128; }  // Over its best link.
  bool reaches(int from, int to) const { return from == to || link(from, to) != Link::None; }
  // The GPU of each ordinal. Call it once, as it may claim a GPU for the process.
  std::vector<int> find_visible() const;
  std::string describe() const;

  static int pci_bus(int gpu) { return 0x12 + 2 * gpu; }
  static std::string bus_id(int gpu);

 private:
  enum class Kind {
    NvSwitch,
    NvlinkPairs,
    Pcie,
    NoPeer,
    BrokenPeer,
    Small,
    Unlike,
    Isolated,
    Xgmi
  };
  Machine();
  int claim_gpu() const;

  int gpus_;
  uint64_t seed_;
  int multiprocessors_;
  Kind kind_;
};

// Ends the process with a message that says how to get the same machine again.
[[noreturn]] void stop(const std::string& message);
void warn(const std::string& message);

}  // namespace vgpu
