// A process's one control thread, with its listeners and links. It runs while the process has a
// communicator, a joining rank or an unused unique id.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/memory_reserve.h"
#include "base/weak_map.h"
#include "control/messages/annex.h"
#include "control/process/lifeline.h"
#include "control/process/meeting_point.h"
#include "control/process/status_desk.h"
#include "control/rpc/reconnector.h"

namespace tutti {

// Guards the whole control plane of this process. Nothing blocks while holding it. A message that
// was lost for want of memory would leave other ranks waiting, so the holder may use the reserve.
struct ControlLock : std::unique_lock<std::mutex> {
  using unique_lock::unique_lock;
  ReserveAccess reserve{};
};
[[nodiscard]] ControlLock lock_control();

// pthread_atfork, for a lock that may be held while the control mutex is taken. fork() takes it
// first.
void at_fork_outside_control(void (*prepare)(), void (*parent)(), void (*child)());

// Work for the control thread to do once it has let go of the mutex.
using Errands = std::vector<std::function<void()>>;

// What the control thread serves for one communicator.
class Resident {
 public:
  virtual ~Resident() = default;
  // The first message on a new link.
  virtual void receive(const std::shared_ptr<Link>& link, wire::Message& message,
                       const SharedFd& fd) = 0;
  // Soon after the thread has woken; `tick` is true about every 50 ms.
  virtual void look_around(bool tick, Errands& errands) = 0;
  // False if it can do with fewer looks until it calls Hub::rouse().
  virtual bool is_busy() const noexcept = 0;
  virtual void process_is_exiting(int exit_code) = 0;
  // Some process calls this one, which cannot accept the connection.
  virtual void out_of_descriptors(const Error& error) = 0;
  // This process waits for something else. That counts as over unless it is noted again soon.
  virtual void note_distraction(const Distraction& distraction) = 0;
  virtual CommunicatorReport report(Detail detail) = 0;
  // Adds that of its ranks here. Unless `recorder` is 0, they go on to record up to `most_events`.
  virtual void add_activity(std::vector<RankActivity>& all, uint64_t recorder,
                            size_t most_events) = 0;
  // About `most` processes, this one first. Asking each for its own leads to all.
  virtual std::vector<Card> contacts(size_t most) const = 0;
  // It has failed, or one of its ranks here waits.
  virtual bool is_troubled() const = 0;
};

// All but the constructor need the control mutex.
class Hub {
 public:
  Hub();

  Endpoint endpoint(uint64_t host_key, const Listeners& listeners) const;
  // Callers' hosts count as unreachable after so many seconds of silence.
  Listeners listen_on(const std::vector<SocketAddress>& addresses, double unreachable_seconds);
  std::shared_ptr<Link> dial(const Endpoint& endpoint, const Origin& origin);
  void wake() noexcept { waker_.wake(); }
  // In a process with many residents, those that are not busy doze: they get only every few ticks.
  // This is how much later than usual the next may come.
  ControlClock::duration longest_doze() const noexcept;
  void rouse(const SiteKey& resident);
  // Wakes the control thread of another process on this host.
  void ring(uint64_t hub_key) const noexcept;
  // Looks again after each turn of the control thread.
  void wait_until(ControlLock& lock, ControlClock::duration limit, std::function<bool()> is_done) {
    turn_taken_.wait_for(lock, limit, std::move(is_done));
  }
  // Waits, for two seconds at most, until this process could exit without losing a sent message.
  void wait_until_drained(ControlLock& lock);
  // How long the hub may outlive its last user to deliver what closed links still hold. A rank that
  // leaves in good order waits out an outage, since peers that miss its news take it for dead.
  void set_patience_at_end(double seconds) noexcept { patience_at_end_ = seconds; }
  // Tells all residents but `scene`, which may be null.
  void note_wait(const Resident* scene, const Distraction& distraction);

  // Throws if this process has failed to take a connection since then.
  void throw_if_caller_missed(Moment since) const;
  MeetingPoint& meetings() noexcept { return meetings_; }
  Reconnector& reconnector() noexcept { return reconnector_; }
  StatusDesk& desk() noexcept { return desk_; }
  LifelineHolder& lifelines() noexcept { return lifelines_; }
  std::map<SiteKey, std::shared_ptr<Resident>>& residents() noexcept { return residents_; }
  std::vector<Annex*>& annexes() noexcept { return annexes_; }
  std::shared_ptr<const ExitWatch> watch_exit_of(const Member& process);

 private:
  friend class HubUse;

  void run();
  void take_turn(ControlLock& lock, PollSet& set);
  void plan_next_sweep();
  void look_at_residents(bool tick, Errands& errands);
  const std::shared_ptr<Link>& add_link(std::shared_ptr<Link> link);
  std::optional<Token> find_token(uint64_t name) const noexcept;
  void admit(Handshake& handshake);
  Annex* annex_for(uint64_t name) const noexcept;
  void miss_caller(const Error& error, bool is_lost);
  bool is_idle() const noexcept;
  bool is_drained() const noexcept;
  void retire() noexcept;
  void serve(const std::shared_ptr<Link>& link, std::optional<MeetingKey> only_meeting,
             const wire::Knock& knock = {});
  void dispatch(const std::shared_ptr<Link>& link, wire::Message& message, const SharedFd& fd);

  const uint64_t key_ = random_key();
  const Token token_ = random_token();
  Waker waker_;
  Doorway doorway_;
  Reconnector reconnector_{waker_, doorway_};
  MeetingPoint meetings_;
  StatusDesk desk_{*this};
  LifelineHolder lifelines_;
  std::vector<std::shared_ptr<Link>> links_;
  std::vector<std::shared_ptr<Link>> lively_links_;  // Those that are new, or were just used.
  std::map<SiteKey, std::shared_ptr<Resident>> residents_;
  std::set<SiteKey> awake_;  // Kept only while residents may doze.
  SiteKey last_roused_;
  std::vector<Annex*> annexes_;
  WeakMap<uint64_t, const ExitWatch> exit_watches_;

  std::thread thread_;
  std::condition_variable turn_taken_;
  Moment next_tick_ = ControlClock::now() + kControlTick;
  Moment next_sweep_;
  bool owes_sweep_ = false;  // Something has happened since the last one.
  Moment wait_noted_at_;
  std::optional<std::pair<Moment, Error>> missed_caller_;  // The latest.
  double unreachable_seconds_ = 0;
  double patience_at_end_ = 0;
  int users_ = 0;
  std::optional<Moment> retired_at_;
};

// Keeps the hub running. Make and destroy it without the control mutex.
class HubUse {
 public:
  HubUse();
  HubUse(const HubUse&) = delete;
  HubUse& operator=(const HubUse&) = delete;
  ~HubUse();

  Hub& operator*() const noexcept { return *hub_; }
  Hub* operator->() const noexcept { return hub_.get(); }
  // True in a forked child, where the hub has no thread and must be left alone.
  bool inherited() const noexcept { return generation_ != fork_generation(); }

 private:
  std::shared_ptr<Hub> hub_;
  unsigned generation_ = fork_generation();
};

}  // namespace tutti
