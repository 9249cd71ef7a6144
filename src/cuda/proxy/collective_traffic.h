// Moves the network slots of one collective after another. No function waits.
#pragma once

#include <unordered_map>

#include "cuda/proxy/messages.h"
#include "cuda/proxy/slots.h"

namespace tutti::cuda {

class CollectiveTraffic {
 public:
  CollectiveTraffic(Network& network, PlanSite site, ProxyPage& page, SlotMemory memory,
                    size_t slots, uint64_t salt);

  // The previous one must have retired.
  void start(const Announcement& call);
  bool has_retired() const noexcept { return !is_active_; }
  bool has_unsent_messages() const noexcept { return unsent_ > 0; }
  // Counts what the proxy has done that a kernel may be waiting for.
  uint64_t events() const noexcept { return events_; }

  // Says whether anything happened.
  bool advance();
  // Once the kernel has ended, only `with_leftovers` counts the messages that have yet to leave.
  void describe_wait(RemoteWait& wait, bool with_leftovers) const;

 private:
  struct CachedPlan {
    int links = 0;
    uint32_t parts = 1;
    std::vector<NetworkMessages> channels;
  };
  struct Cursor {
    uint32_t slice = 0;
    uint32_t index = 0;
  };
  // A message that the network has been given, or whose slot the kernel has yet to empty.
  struct Pending {
    enum class State : uint8_t { Leaving, Arriving, Arrived };
    Route route;
    uint64_t number;
    uint64_t tag;
    uint32_t slot;
    State state;
    bool is_reused;  // The kernel may have another message for the slot.
  };

  const CachedPlan& find_plan(const Announcement& call);
  bool issue(uint32_t channel, bool departs);
  bool is_issued(uint32_t channel, bool departs) const noexcept;
  bool finishes(Pending& message);

  Network& network_;
  PlanSite site_;
  ProxyPage& page_;
  SlotTags* tags_;
  SlotMemory memory_;
  uint64_t salt_;
  std::unordered_map<uint32_t, CachedPlan> plans_;
  size_t cached_messages_ = 0;
  uint64_t retired_ = 0, events_ = 0;

  bool is_active_ = false;
  const CachedPlan* plan_ = nullptr;
  Slicing slicing_{};
  Label label_{};
  uint64_t tag_ = 0;
  uint32_t channels_ = 0;
  std::array<std::array<Cursor, 2>, kCollectiveLanes> cursors_{};
  std::vector<Pending> pending_;
  std::vector<uint16_t> users_;  // For each slot, its pending messages.
  size_t unsent_ = 0;
  bool has_moved_ = false;
};

}  // namespace tutti::cuda
