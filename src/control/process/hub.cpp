#include "control/process/hub.h"

#include <pthread.h>

#include <cstdlib>

#include "base/log.h"
#include "base/thread.h"
#include "control/process/exit_delay.h"
#include "control/rpc/socket_link.h"

namespace tutti {
namespace {

constexpr double kLastWordsSeconds = 0.25;
// See take_turn(). An item is a busy communicator, a link or an annex.
constexpr size_t kMostItemsSweptAlways = 128;
constexpr std::chrono::microseconds kSweepPausePerItem{25};
constexpr std::chrono::milliseconds kLivelyTime{100};
constexpr size_t kMostResidentsAlwaysAwake = 64;
constexpr int kTicksOfDoze = 6;
constexpr size_t kLivelyAnnexes = 8;  // The newest.

struct ControlPlane {
  std::mutex mutex;
  std::shared_ptr<Hub> hub;
  std::vector<std::shared_ptr<Hub>> inherited_hubs;
};

ControlPlane& control_plane();

void drop_hub_in_child() {
  ExitDelay::forget_all();
  const ReserveAccess reserve;
  ControlPlane& plane = control_plane();
  if (plane.hub) plane.inherited_hubs.push_back(std::move(plane.hub));
  plane.mutex.unlock();
}

void announce_exit(int exit_code, void* /*unused*/) {
  ExitDelay::wait_for_all();
  ControlPlane& plane = control_plane();
  // A signal handler may call exit() on a thread that holds the mutex.
  ControlLock lock(plane.mutex, std::defer_lock);
  for (const Moment start = ControlClock::now(); !lock.try_lock(); std::this_thread::yield()) {
    if (seconds_since(start) > kLastWordsSeconds) return;
  }
  const std::shared_ptr<Hub> hub = plane.hub;
  if (!hub) return;
  for (const auto& [key, resident] : hub->residents()) {
    try {
      resident->process_is_exiting(exit_code);
    } catch (const std::exception& error) {
      log::warn("the other ranks were not told of the exit: {}", error.what());
    }
  }
  hub->desk().dumps().wait(lock);
}

ControlPlane& control_plane() {
  // Never destroyed: the control thread may run while the process exits.
  static ControlPlane* const plane = [] {
    const ReserveAccess reserve;
    // fork() takes locks in reverse order of registration, and the sockets' nests inside this one.
    fork_generation();
    pthread_atfork([] { control_plane().mutex.lock(); }, [] { control_plane().mutex.unlock(); },
                   drop_hub_in_child);
    on_exit(announce_exit, nullptr);
    return new ControlPlane;
  }();
  return *plane;
}

const SiteKey* destination_of(const wire::Message& message) {
  return std::visit(
      [](const auto& body) -> const SiteKey* {
        if constexpr (requires { body.site; }) return &body.site;
        return nullptr;
      },
      message);
}

std::optional<MeetingKey> meeting_of(const wire::Message& message) {
  if (const auto* attend = std::get_if<wire::Attend>(&message)) return attend->key;
  if (const auto* stranded = std::get_if<wire::Stranded>(&message)) return stranded->key;
  return std::nullopt;
}

}  // namespace

ControlLock lock_control() { return ControlLock(control_plane().mutex); }

void at_fork_outside_control(void (*prepare)(), void (*parent)(), void (*child)()) {
  control_plane();  // Its handlers must be registered earlier.
  errno = pthread_atfork(prepare, parent, child);
  if (errno != 0) fail_with_errno("preparing for fork()");
}

Hub::Hub()
    : doorway_(
          key_,
          {.find = [this](uint64_t name) { return find_token(name); },
           .admit = [this](Handshake& handshake) { admit(handshake); },
           .out_of_descriptors = [this](const Error& error) { miss_caller(error, false); },
           .on_foreigner = [this](const Foreigner& foreigner,
                                  const Socket& socket) { meetings_.refuse(foreigner, socket); },
           .on_dropped = [this](const Error& error) { miss_caller(error, true); },
           .on_wrong_secret =
               [this](const Token& token, const Socket& socket) {
                 meetings_.note_wrong_secret(token, socket);
               },
           .on_hung_up =
               [this](const Handshake& handshake) {
                 // A reset may be the network's doing, and an outage may follow it.
                 const bool was_reset = handshake.socket().state().is_broken;
                 meetings_.note_lost_knock(meeting_key_of(handshake.token()), handshake.knock(),
                                           was_reset ? unreachable_seconds_ : 0);
               }}),
      meetings_([this](const Endpoint& endpoint, uint64_t own_host_key) {
        return dial(endpoint, {own_host_key, unreachable_seconds_});
      }) {}

std::optional<Token> Hub::find_token(uint64_t name) const noexcept {
  if (name == token_[0]) return token_;
  if (const Annex* annex = annex_for(name)) return annex->token();
  const auto of_stream = reconnector_.find(name);
  return of_stream ? of_stream : meetings_.find_token(name);
}

void Hub::admit(Handshake& handshake) {
  const Token& token = handshake.token();
  Connection connection = handshake.take_connection();
  if (reconnector_.admit(connection, token)) return;
  if (Annex* annex = annex_for(token[0])) return annex->admit(std::move(connection));
  // What the token opened may have ended during the handshake.
  if (token != token_ && !meetings_.find_token(token[0])) return;
  serve(std::make_shared<SocketLink>(waker_, reconnector_, std::move(connection),
                                     unreachable_seconds_),
        token == token_ ? std::nullopt : std::optional(meeting_key_of(token)), handshake.knock());
}

// Who called, and why, cannot be known. So whatever waits for a caller fails. If the connection is
// lost, and not merely still in the backlog, so does a meeting whose other guests are yet to come.
void Hub::miss_caller(const Error& error, bool is_lost) {
  missed_caller_.emplace(ControlClock::now(), error);
  for (Annex* annex : annexes_) annex->out_of_descriptors(error);
  for (const auto& [key, resident] : residents_) resident->out_of_descriptors(error);
  meetings_.fail_all(error, is_lost);
}

void Hub::throw_if_caller_missed(Moment since) const {
  if (missed_caller_ && missed_caller_->first >= since) throw Error(missed_caller_->second);
}

Annex* Hub::annex_for(uint64_t name) const noexcept {
  for (Annex* annex : annexes_) {
    if (annex->token()[0] == name) return annex;
  }
  return nullptr;
}

Endpoint Hub::endpoint(uint64_t host_key, const Listeners& listeners) const {
  return {host_key, key_, token_, addresses_of(listeners)};
}

Listeners Hub::listen_on(const std::vector<SocketAddress>& addresses, double unreachable_seconds) {
  unreachable_seconds_ = unreachable_seconds;
  wake();
  return doorway_.listen_on(addresses);
}

std::shared_ptr<Link> Hub::dial(const Endpoint& endpoint, const Origin& origin) {
  wake();
  if (endpoint.hub_key != key_ || endpoint.host_key != origin.host_key) {
    return add_link(std::make_shared<SocketLink>(waker_, reconnector_, endpoint, origin));
  }
  const auto pair = make_link_pair(waker_);
  serve(pair[1], std::nullopt);
  return add_link(pair[0]);
}

void Hub::ring(uint64_t hub_key) const noexcept {
  if (hub_key != key_) Socket::connect_locally(hub_key);
}

void Hub::wait_until_drained(ControlLock& lock) {
  wait_until(lock, std::chrono::seconds(2), [this] { return is_drained(); });
}

void Hub::note_wait(const Resident* scene, const Distraction& distraction) {
  // Many ranks may wait, and there may be thousands of residents.
  const Moment now = ControlClock::now();
  if (now - wait_noted_at_ < 2 * kControlTick) return;
  wait_noted_at_ = now;
  for (const auto& [key, resident] : residents_) {
    if (resident.get() != scene) resident->note_distraction(distraction);
  }
}

std::shared_ptr<const ExitWatch> Hub::watch_exit_of(const Member& process) {
  return exit_watches_.find_or_make(process.process_key,
                                    [&] { return std::make_shared<ExitWatch>(process.pid); });
}

const std::shared_ptr<Link>& Hub::add_link(std::shared_ptr<Link> link) {
  lively_links_.push_back(link);
  return links_.emplace_back(std::move(link));
}

void Hub::serve(const std::shared_ptr<Link>& link, std::optional<MeetingKey> only_meeting,
                const wire::Knock& knock) {
  add_link(link);
  link->listen(
      [this, only_meeting, self = link.get()](wire::Message& message, const SharedFd& fd) {
        if (only_meeting && meeting_of(message) != only_meeting) return self->close();
        self->listen(nullptr);
        dispatch(self->shared_from_this(), message, fd);
      },
      [this, only_meeting, knock](const LinkEnd& end) {
        if (end.cause == LinkEnd::Cause::Local) {
          miss_caller(Error(ncclSystemError, end.detail), true);
        } else if (only_meeting) {
          meetings_.note_lost_knock(*only_meeting, knock);
        }
      });
}

void Hub::dispatch(const std::shared_ptr<Link>& link, wire::Message& message, const SharedFd& fd) {
  if (auto* attend = std::get_if<wire::Attend>(&message)) {
    return meetings_.welcome(link, *attend, fd);
  }
  if (const auto* stranded = std::get_if<wire::Stranded>(&message)) {
    meetings_.note_stranded(*stranded);
    return link->close();
  }
  if (const auto* ask = std::get_if<wire::AskStatus>(&message)) return desk_.answer(*link, *ask);
  const SiteKey* destination = destination_of(message);
  const auto found = destination != nullptr ? residents_.find(*destination) : residents_.end();
  if (found == residents_.end()) return link->close();
  found->second->receive(link, message, fd);
}

bool Hub::is_idle() const noexcept { return users_ == 0 && !meetings_.has_announced_meetings(); }

bool Hub::is_drained() const noexcept {
  return std::all_of(links_.begin(), links_.end(),
                     [](const auto& link) { return !link->closed() || link->finished(); });
}

void Hub::retire() noexcept {
  retired_at_ = ControlClock::now();
  doorway_.close();
  wake();
  control_plane().hub = nullptr;
}

void Hub::run() {
  pthread_setname_np(pthread_self(), "tutti-control");
  ControlLock lock = lock_control();
  lifelines_.bind_to_this_thread();
  const PauseWatch pause_watch;
  PollSet set;
  while (!retired_at_ ||
         (!is_drained() && seconds_since(*retired_at_) < kLastWordsSeconds + patience_at_end_)) {
    try {
      take_turn(lock, set);
    } catch (const std::exception& error) {
      if (!lock) lock.lock();
      log::warn("control thread: {}", error.what());
    }
    turn_taken_.notify_all();
    if (!retired_at_ && is_idle() && is_drained()) {  // Only a unique id kept it running.
      retire();
      thread_.detach();
    }
  }
  meetings_.clear();
  links_.clear();
  lively_links_.clear();
  reconnector_.clear();
  lifelines_.unbind();
}

// A turn that sweeps over all links and communicators costs more the more there are. So a process
// with many sweeps less often, though at least once a tick, and looks only at the lively ones
// between. Those belong to whatever it is doing now, such as a Split.
void Hub::take_turn(ControlLock& lock, PollSet& set) {
  const bool sweeps = ControlClock::now() >= next_sweep_;
  const auto& links = sweeps ? links_ : lively_links_;
  const auto annexes = [&] {
    return std::span(annexes_).last(sweeps ? annexes_.size()
                                           : std::min(annexes_.size(), kLivelyAnnexes));
  };
  set.clear();
  set.add(waker_.fd());
  doorway_.add_to(set);
  reconnector_.add_to(set);
  for (const auto& link : links) link->add_to(set);
  for (Annex* annex : annexes()) annex->add_to(set);
  const Moment until = sweeps && !owes_sweep_ ? next_tick_ : next_sweep_;
  lock.unlock();
  set.wait(std::chrono::ceil<std::chrono::milliseconds>(until - ControlClock::now()));
  lock.lock();
  PauseWatch::look();

  const bool tick = sweeps && ControlClock::now() >= next_tick_;
  if (tick) next_tick_ = ControlClock::now() + kControlTick;
  owes_sweep_ = !sweeps && (owes_sweep_ || set.any_ready());
  if (set.ready(waker_.fd())) waker_.reset();
  doorway_.advance(set);
  for (const auto& link : std::vector(links)) {  // A copy, since callbacks add links.
    try {
      link->advance(set);
    } catch (const std::exception& error) {
      link->end({LinkEnd::Cause::Local, error.what()});
    }
  }
  std::erase_if(lively_links_, [](const auto& link) { return link->finished(); });
  for (Annex* annex : annexes()) annex->advance(set);
  reconnector_.advance(tick);
  meetings_.take_turn(tick);
  if (!sweeps) return;
  plan_next_sweep();

  Errands errands;
  look_at_residents(tick, errands);
  if (errands.empty()) return;
  turn_taken_.notify_all();
  lock.unlock();
  for (const auto& errand : errands) errand();
  errands.clear();
  lock.lock();
}

void Hub::plan_next_sweep() {
  const Moment now = ControlClock::now();
  std::erase_if(links_, [](const auto& link) { return link->finished(); });
  lively_links_.clear();
  std::copy_if(links_.begin(), links_.end(), std::back_inserter(lively_links_),
               [&](const auto& link) { return now - link->last_used() < kLivelyTime; });
  const size_t items = awake_.size() + links_.size() - lively_links_.size() + annexes_.size();
  if (items <= kMostItemsSweptAlways) return;
  next_sweep_ = std::min(now + int64_t(items) * kSweepPausePerItem, next_tick_);
}

ControlClock::duration Hub::longest_doze() const noexcept {
  return (residents_.size() > kMostResidentsAlwaysAwake ? kTicksOfDoze : 0) * kControlTick;
}

void Hub::rouse(const SiteKey& resident) {
  if (residents_.size() > kMostResidentsAlwaysAwake) awake_.insert(resident);
}

void Hub::look_at_residents(bool tick, Errands& errands) {
  if (residents_.size() <= kMostResidentsAlwaysAwake) {
    awake_.clear();
    for (const auto& [key, resident] : residents_) resident->look_around(tick, errands);
    return;
  }
  auto next = residents_.upper_bound(last_roused_);
  for (size_t left = tick ? residents_.size() / kTicksOfDoze + 1 : 0; left > 0; --left, ++next) {
    if (next == residents_.end()) next = residents_.begin();
    awake_.insert(last_roused_ = next->first);
  }
  for (auto key = awake_.begin(); key != awake_.end();) {
    const auto found = residents_.find(*key);
    if (found != residents_.end()) found->second->look_around(tick, errands);
    const bool dozes = found == residents_.end() || (tick && !found->second->is_busy());
    key = dozes ? awake_.erase(key) : std::next(key);
  }
}

HubUse::HubUse() {
  ControlLock lock = lock_control();
  hub_ = control_plane().hub;
  if (!hub_) {
    hub_ = std::make_shared<Hub>();
    hub_->thread_ = start_thread([hub = hub_] { hub->run(); });
    control_plane().hub = hub_;
  }
  ++hub_->users_;
}

HubUse::~HubUse() {
  if (inherited()) return;
  ControlLock lock = lock_control();
  hub_->desk().dumps().wait(lock);  // The program may exit next.
  --hub_->users_;
  if (!hub_->is_idle()) return;
  hub_->retire();
  lock.unlock();
  hub_->thread_.join();
}

}  // namespace tutti
