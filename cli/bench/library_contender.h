#pragma once

#include <vector>

#include "bench/calls.h"
#include "bench/contender.h"

namespace tutti::cli::bench {

// A library with a communicator for each of the thread's ranks.
class LibraryContender final : public Contender {
 public:
  LibraryContender(Crew& crew, const Entry& entry)
      : Contender(crew),
        entry_(entry),
        nccl_(entry.copies.empty()
                  ? entry.library
                  : entry.copies[size_t(crew.plan.layout.pretended_host_of(crew.team.member()))]),
        seats_(crew.ranks.size()) {}

  // Both are collective. A failed run ends its process without close(), which could hang.
  Startup open();
  void close();

  void select(const Workload& workload) override;
  void enqueue(int calls) override;
  void check_health() override;
  bool is_collective() const override { return true; }

 private:
  struct Seat {
    Arguments arguments;
    bool owns_op = false;
    Buffers registered;
    std::array<void*, 2> handles{};
    std::array<ncclWindow_t, 2> windows{};
  };

  const Buffers& buffers_of(size_t index) const override;
  template <typename Action>
  void in_group(bool needs_group, Action action);
  std::optional<int> block_limit() const;
  void on_own_host(const std::function<void()>& action);
  ncclUniqueId make_id();
  void connect();
  Memory allocate_registrable();
  bool register_buffers();
  void release_op(Seat& seat);

  const Entry& entry_;
  const Library& nccl_;
  std::vector<Seat> seats_;
};

}  // namespace tutti::cli::bench
