// One rank's use of one port: its protection domain and its completion queues.
#pragma once

#include <chrono>

#include "transport/verbs/pairing.h"
#include "transport/verbs/ports.h"

namespace tutti::verbs {

class QueuePair;

struct CardChoice {
  Port port;
  bool is_near = false;  // The others serve when those cannot.
  bool reaches_gpu_memory = false;
  bool needs_flush = false;  // After it has written to GPU memory.
};

class Card : public CardChoice {
 public:
  // A queue pair's share of a completion queue.
  struct Seat {
    ibv_cq* queue;
    uint32_t id;  // Never used again, as completions may outlast their queue pair.
  };

  Card(CardChoice choice, size_t own_index) : CardChoice(std::move(choice)), index(own_index) {}
  Card(const Card&) = delete;

  const Library& library() const noexcept { return port.device->library; }
  PortOffer offer() const;
  // Both make what is missing, and throw.
  ibv_pd* domain();
  Seat seat(QueuePair& owner, int completions);
  void vacate(Seat seat, int completions) noexcept;

  // Hands completions to their queue pairs, and says whether there were any.
  bool poll() noexcept;
  // Gives a descriptor that the next completion makes readable, or -1. Poll once more after it.
  int arm() noexcept;
  void take_events() noexcept;

  // Reads the port's state again if the device has reported anything.
  void refresh(const Settings& settings);

  const size_t index;
  // Set when the port comes back, until its user has taken note.
  std::optional<std::chrono::steady_clock::time_point> usable_since;

 private:
  struct CompletionQueue {
    Handle<ibv_cq> handle;
    int taken = 0;
    bool is_armed = false;
  };
  void add_queue();

  uint64_t changes_seen_ = 0;
  Handle<ibv_pd> domain_;
  Handle<ibv_comp_channel> channel_;
  std::vector<CompletionQueue> queues_;
  std::vector<QueuePair*> owners_;  // By id.
};

// Throws for errno, after an action that pins memory.
[[noreturn]] void fail_on_card(std::string_view action, const Port& port);

}  // namespace tutti::verbs
