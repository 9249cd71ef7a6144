// An island is a set of ranks that exchange data through memory.
#pragma once

#include "base/settings.h"
#include "control/session.h"
#include "schedule/schedule.h"

namespace tutti {

// `host_of_rank` holds each rank's island, numbered from 0 in order of their first ranks.
Layout islands_of(Session& session, const Settings& settings, bool is_device);

// A session as one island sees it, so that code for one host runs on it unchanged. Its ranks are
// numbered from 0 in the order of the whole, and its setup calls involve no other island. Only
// fault() keeps the numbers of the whole.
class Island final : public Session {
 public:
  Island(Session& whole, const Layout& layout);
  Island(const Island&) = delete;
  ~Island() override;

  Session& whole() const noexcept { return whole_; }
  std::span<const int> ranks() const noexcept { return ranks_; }  // As the whole numbers them.
  int global(int local_rank) const noexcept { return ranks_[size_t(local_rank)]; }
  // Gives -1 for a rank of another island.
  int local(int global_rank) const noexcept { return locals_[size_t(global_rank)]; }

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return int(ranks_.size()); }
  // Differs between islands, which may share a process.
  uint64_t id() const noexcept override { return id_; }
  const Member& member(int rank) const noexcept override { return whole_.member(global(rank)); }

  std::vector<std::byte> all_gather_bytes(std::span<const std::byte> mine) override;
  Fd broadcast_descriptor(int root, int fd) override;
  std::optional<uint64_t> request(int peer, std::span<const std::byte> message, int fd) override;
  // It takes the place of the whole session's observer.
  void set_observer(SessionObserver* observer) noexcept override;

  void raise(const Fault& fault) noexcept override;
  void raise(const Mismatch& mismatch) noexcept override;
  std::optional<Fault> fault() const override { return whole_.fault(); }
  void throw_if_failed() const override { whole_.throw_if_failed(); }
  bool failed() const noexcept override { return whole_.failed(); }
  void record_call(Collective kind, Stamp stamp, int peer) noexcept override;
  void still_waiting(const Wait& wait) noexcept override;

 private:
  struct Relay final : SessionObserver {
    void on_fault() noexcept override { observer->on_fault(); }
    void on_tick() noexcept override { observer->on_tick(); }
    uint64_t on_request(int from, std::span<const std::byte> message, Fd fd) override;

    const Island* island = nullptr;
    SessionObserver* observer = nullptr;
  };

  bool is_whole() const noexcept { return ranks_.size() == locals_.size(); }

  Session& whole_;
  std::vector<int> ranks_;
  std::vector<int> locals_;
  int rank_ = 0;
  uint64_t id_ = 0;
  Relay relay_;
};

}  // namespace tutti
