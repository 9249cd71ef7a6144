// Compares a site's collectives with those of the next ranks on its host, through memory, and with
// those of the sites before and after it, by message. Together these pairs connect all ranks, so
// some pair differs whenever any two ranks do. Other neighbours take turns, which bridges stopped
// processes. Nothing is sent while no call is made. Everything here needs the control mutex.
#pragma once

#include <list>

#include "control/health/host_block.h"
#include "control/process/hub.h"

namespace tutti {

class Heartbeat {
 public:
  using Raise = std::function<void(const Fault&)>;

  struct Partner {
    std::shared_ptr<Link> link;
    bool is_adjacent = false;
    uint64_t calls_told = 0;
    // Only one pulse is ever unanswered, so those to a stopped process cannot fill its socket.
    bool owes_answer = false;
    uint64_t agreed = 0;
    Excerpt latest;
    std::optional<Moment> differs_since;
  };

  Heartbeat(const Roster& roster, HostBlock& block, int own_leader, Raise raise);

  Partner& add_partner(const std::shared_ptr<Link>& link, bool is_adjacent);
  void hear(Partner& partner, wire::Pulse& pulse);

  // From now on the ranks keep their chains.
  void start_comparing() noexcept { compares_ = true; }
  bool compares() const noexcept { return compares_; }

  void beat();
  // Includes the next of the other neighbours.
  void beat_widely();
  // Lets partners that are behind finish the comparison without this site. A process that
  // exits tells all its neighbours, as they will be the ones to announce its last call.
  void say_farewell(bool to_all);
  // True once no adjacent partner that is still there has calls of this site left to confirm.
  bool is_settled() const;

 private:
  // Two ranks of this host.
  struct Pair {
    const HostBlock::Slot* own;
    const HostBlock::Slot* other;
    uint64_t agreed = 0;
  };

  void ask_if_changed(Partner& partner);
  void compare_pair(Pair& pair);
  void compare_with(Partner& partner, bool is_last_word);
  void send(Partner& partner, wire::Pulse::Purpose purpose, uint64_t first, uint64_t last);
  void send_recent(Partner& partner, wire::Pulse::Purpose purpose);
  uint64_t count_calls() const noexcept;

  const Roster& roster_;
  HostBlock& block_;
  const HostBlock::Slot& leader_;
  const Raise raise_;
  std::vector<const HostBlock::Slot*> own_slots_;
  std::vector<Pair> pairs_;
  std::list<Partner> partners_;
  size_t turn_ = 0;
  bool compares_ = false;
};

}  // namespace tutti
