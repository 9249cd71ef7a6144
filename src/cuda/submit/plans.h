// A rank's plans, encoded for the kernel.
//
// They are uploaded when the communicator is made. But a large job has too many roots for that, so
// there a call brings the plan for its root along, into an area that all such calls share.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "cuda/proxy/messages.h"
#include "cuda/rank/placement.h"
#include "protocol/gpu_plan.h"
#include "tuning/tuner.h"

namespace tutti::cuda {

// One channel's plan as the entries of gpu_plan.h, in moves that fit a warp.
std::vector<std::byte> encode_plan(const Plan& plan, PlanKey key, int links,
                                   const Placement& placement);

// Whether calls are cut to suit the unrolled kernel. All ranks of a host get the same answer.
bool unrolls(Algorithm algorithm, Protocol protocol, const Placement& placement) noexcept;

struct EncodedPlan {
  uint32_t at = 0;    // Of the first channel's code, among the plans on the GPU.
  uint8_t shift = 0;  // As Work::plan_shift.
  uint16_t parts = 1;
  std::optional<Phases> phases;  // If the unrolled kernel can run it.
  uint32_t waits = 0;            // How often a slice may wait for a peer.
  std::vector<std::vector<std::byte>>
      to_upload;  // Each channel's code, unless it is there already.
};

class Plans {
 public:
  Plans() = default;
  Plans(const Tuner& tuner, PlanSite site, Placement placement);

  size_t gpu_bytes() const noexcept { return shared_at_ + shared_bytes_; }
  std::vector<std::byte> take_resident_code() noexcept { return std::move(resident_code_); }

  // The plan has a code for each channel that the tuner may choose. The reference lasts until the
  // next look-up.
  const EncodedPlan& find(PlanKey key) const;

 private:
  EncodedPlan encode(PlanKey key, int channels) const;
  void add_resident(PlanKey key);
  int& channels_of(PlanKey key) { return channels_[size_t(key.kind)][size_t(key.algorithm)]; }

  PlanSite site_;
  Placement placement_;
  std::array<std::array<int, kAlgorithmCount>, kScheduledCollectiveCount> channels_{};
  std::unordered_map<uint32_t, EncodedPlan> resident_;
  std::vector<std::byte> resident_code_;
  size_t shared_at_ = 0, shared_bytes_ = 0;
  mutable std::unordered_map<uint32_t, EncodedPlan> others_;
  mutable size_t others_bytes_ = 0;
};

}  // namespace tutti::cuda
