#pragma once

#include "control/rendezvous.h"
#include "control/session/attendance.h"
#include "control/session/stall_watch.h"
#include "tuning/cluster.h"

namespace tutti {

struct LinkMeasurement {
  std::string network;
  LinkCosts costs;
};

class RankSession final : public Membership {
 public:
  RankSession(const std::shared_ptr<const Roster>& roster, int rank, const SharedFd& block,
              Listeners listeners, const Settings& settings);
  ~RankSession() override;

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return roster().size(); }
  uint64_t id() const noexcept override { return roster().id; }
  const Member& member(int rank) const noexcept override { return roster().member(rank); }

  std::vector<std::byte> all_gather_bytes(std::span<const std::byte> mine) override;
  std::vector<std::byte> all_gather_on_host(std::span<const std::byte> mine) override;
  Fd broadcast_descriptor(int root, int fd) override;
  std::optional<uint64_t> request(int peer, std::span<const std::byte> message, int fd) override;

  void set_observer(SessionObserver* observer) noexcept override;
  void raise(const Fault& fault) noexcept override;
  void raise(const Mismatch& mismatch) noexcept override;
  bool raise_if_stopped(int rank) noexcept override;
  std::optional<Fault> fault() const override;
  void throw_if_failed() const override;
  bool failed() const noexcept override;
  void record_call(Collective kind, Stamp stamp, int peer) noexcept override;
  void compare_journals() noexcept override;
  void still_waiting(const Wait& wait) noexcept override;

  void abort(Executor* executor) noexcept override { stop(Presence::Aborted, executor); }
  void revoke(Executor* executor) noexcept override { stop(Presence::Revoked, executor); }
  void ask_at_exit(Executor* executor) noexcept override;
  void show_statistics(Statistics* statistics) noexcept override;
  void finalize() noexcept override;
  void settle() noexcept override;
  void wind_up() override;
  std::vector<int> failed_ranks() override;
  void note_failed_shrink() noexcept override { ++failed_shrinks_; }

  void set_name(std::string_view name) noexcept override;
  void set_timeout(double seconds) noexcept override;
  void set_interrupt_check(int (*check)()) noexcept override { interrupt_check_ = check; }
  void check_for_interrupt() noexcept override;
  // In mailbox.cpp.
  void post_note(int peer, std::span<const std::byte> body) override;
  std::optional<Note> take_note(std::chrono::milliseconds limit) override;
  void post_frame(int peer, std::span<const std::byte> header,
                  std::span<const std::byte> payload) override;
  std::vector<Note> take_frames() override;
  void watch_frames(const std::function<void()>& on_frame) noexcept override;

  void record_message(Collective kind, uint64_t number, Stamp stamp, int peer) noexcept override {
    journal_.record_transfer({number, kind, peer, stamp});
  }

  // In derivation.cpp.
  std::unique_ptr<Membership> split(int color, int key, const Settings& settings,
                                    const Cancellation& cancellation) override;
  std::unique_ptr<Membership> shrink(std::span<const int> excluded, const Settings& settings,
                                     const Cancellation& cancellation) override;
  std::unique_ptr<Membership> grow(const ncclUniqueId* id, int new_size, const Settings& settings,
                                   const Cancellation& cancellation) override;

  Site& site() const noexcept { return site_; }
  Seat& seat() const noexcept { return *seat_; }
  const Roster& roster() const noexcept { return site_.roster(); }
  // Set during init. Split and Shrink hand it on, so it is there on all ranks or on none.
  std::optional<LinkMeasurement>& link_measurement() noexcept { return link_measurement_; }
  const std::optional<LinkMeasurement>& link_measurement() const noexcept {
    return link_measurement_;
  }
  bool aborted() const noexcept { return seat_->stopped == Presence::Aborted; }

 private:
  Site& take_seat(const std::shared_ptr<const Roster>& roster, const SharedFd& block,
                  Listeners listeners, const Settings& settings);
  template <typename Action>
  void under_control(Action action) const noexcept;
  void refuse_if_inherited() const;
  void wait_for_receivers(const std::function<void(std::vector<int>&)>& list,
                          const CallRecord& call, const char* advice);
  void stop(Presence how, Executor* executor) noexcept;
  // The same on all ranks for their nth meeting of this kind.
  MeetingKey next_meeting(Occasion occasion, uint64_t topic = 0);
  Gathering meet(const std::vector<int>& ranks, std::string purpose, ByteString mine, SharedFd fd);
  std::optional<wire::Message> ask(ControlLock& lock, int peer, const Packet& question,
                                   bool unless_failed);

  HubUse hub_;
  const int rank_;
  const std::shared_ptr<Seat> seat_ = std::make_shared<Seat>();
  std::vector<uint64_t> transfer_counts_;  // Sends and receives, for each peer.
  Site& site_;
  Journal& journal_;
  CallChain* chain_ = nullptr;  // Only where journals are compared.
  const std::atomic<uint32_t>& failure_word_;
  StallWatch stall_watch_;
  std::optional<LinkMeasurement> link_measurement_;

  // Set if this rank aborted or revoked before any other fault.
  std::atomic<Presence> own_fault_{Presence::Present};
  std::atomic<uint64_t> calls_at_stop_{0};
  std::atomic<bool> in_setup_{false};
  std::atomic<int (*)()> interrupt_check_{nullptr};
  std::atomic<int> failed_shrinks_{0};
  std::map<std::pair<Occasion, uint64_t>, uint64_t> meeting_counts_;
};

}  // namespace tutti
