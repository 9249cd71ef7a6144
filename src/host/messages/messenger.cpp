#include "host/messages/messenger.h"

#include "base/memory_reserve.h"
#include "base/thread.h"
#include "control/session/attendance.h"

namespace tutti::host {
namespace {

constexpr std::chrono::milliseconds kMessageReportInterval{50};
constexpr std::chrono::seconds kLongestGapInAWait{1};
constexpr size_t kAlwaysTimedBytes = 128 << 10;
constexpr uint32_t kSamplePeriod = 61;  // A prime, so that it falls on each message of a loop.

constexpr Collective kind_of(const MessageRequest& message) noexcept {
  return message.sends ? Collective::Send : Collective::Recv;
}

}  // namespace

Messenger::~Messenger() {
  close();
  if (thread_.joinable()) thread_.join();
}

void Messenger::start_serving() {
  if (!thread_.joinable()) thread_ = start_thread([this] { serve(); });
}

void Messenger::expect_puts() {
  if (expects_puts_) return;
  start_serving();
  expects_puts_ = true;
  standby_.note_work();
}

void Messenger::add_window(uint32_t number, std::span<std::byte> memory) {
  const Lock lock(mutex_);
  expect_puts();
  table_.puts().ledger.add_window(number, memory);
  advance();  // Puts may be waiting for it.
}

void Messenger::remove_window(uint32_t number) {
  Lock lock(mutex_);
  advance();
  table_.puts().ledger.remove_window(number);
  wait_for(
      lock, [&] { return table_.puts().find_writer(number); }, Clock::time_point::max());
}

bool Messenger::poll() {
  const Lock lock(mutex_);
  expect_puts();
  was_polled_ = true;
  return advance();
}

bool Messenger::take_signals(int peer, int32_t signal, uint64_t count) {
  Lock lock(mutex_);
  const auto take = [&] { return table_.puts().ledger.take_signals(peer, signal, count); };
  return take() || (frame_comes_shortly(lock) && advance() && take());
}

bool Messenger::has_last_signal_of(int peer) {
  const Lock lock(mutex_);
  return table_.has_departed(peer) && !table_.puts().has_puts_from(peer);
}

std::optional<uint32_t> Messenger::window_awaited_by(int peer) {
  const Lock lock(mutex_);
  return table_.puts().window_awaited_by(peer);
}

// Reading the clock would slow small messages, so after the first ones only some are timed.
uint32_t Messenger::next_sample_weight(size_t bytes) noexcept {
  if (bytes >= kAlwaysTimedBytes || ++small_messages_ <= kSamplePeriod * kSamplePeriod) return 1;
  return small_messages_ % kSamplePeriod == 0 ? kSamplePeriod : 0;
}

// A sender cannot see when its receiver starts, so all of a wait for a send counts as waiting.
void Messenger::add_waiting(Message& message, Nanoseconds from, Nanoseconds to) noexcept {
  if (message.sends) {
    message.moving -= to - from;
  } else if (message.moving_since != 0) {
    to = std::clamp(message.moving_since, from, to);
  }
  statistics_.row(kind_of(message), message.bytes)
      .waiting.fetch_add(to - from, std::memory_order_relaxed);
}

void Messenger::add_ended(const Message& message) noexcept {
  // Only now is a receive's size known.
  if (!message.sends) statistics_.count_message(Collective::Recv, message.bytes);
  if (message.sample_weight == 0) return;
  const Nanoseconds moving = std::max<Nanoseconds>(message.moving, 1) * message.sample_weight;
  statistics_.row(kind_of(message), message.bytes)
      .moving.fetch_add(moving, std::memory_order_relaxed);
}

uint64_t Messenger::post(const MessageRequest& request) {
  const Lock lock(mutex_);
  start_serving();
  try {
    if (request.sends) statistics_.count_message(Collective::Send, request.bytes);
    const uint64_t id = table_.add(request, next_sample_weight(request.bytes));
    if (table_.has_work()) standby_.note_work();
    return id;
  } catch (...) {
    context_.raise_current_exception();
    advance();
    throw;
  }
}

Message& Messenger::find(uint64_t id) {
  Message* const message = table_.find(id);
  if (message == nullptr) {
    fail(ncclInvalidArgument, "rank {}: message {} is unknown, or a wait has already seen it end",
         context_.whole.rank(), id);
  }
  return *message;
}

bool Messenger::advance() noexcept {
  // Read first, so that this turn sees all that a peer sent before it failed.
  bool failed = context_.whole.failed();
  bool moved = false;
  try {
    moved = table_.advance();
  } catch (...) {
    context_.raise_current_exception();
    failed = true;
  }
  if (failed) {
    const ReserveAccess reserve;
    table_.close(context_.whole.fault().value_or(Fault{ncclInternalError, -1, "a message failed"}));
  }
  // A sleeper announces itself before it takes the mutex for its last look.
  if (moved && expects_puts_) context_.bells.wake_self();
  return moved || failed;
}

bool Messenger::frame_comes_shortly(Lock& lock) noexcept {
  lock.unlock();
  const bool has_come = context_.shortly([this] { return table_.links().has_news(); });
  lock.lock();
  return has_come;
}

void Messenger::sleep(Lock& lock, Clock::duration limit) noexcept {
  if (const auto now = Clock::now(); now >= next_look_for_departures_) {
    table_.links().look_for_departures();
    next_look_for_departures_ = now + kMessageReportInterval;
  }
  table_.links().doorbell().sleep_unless(
      [&] {
        if (advance()) return true;
        lock.unlock();
        return false;
      },
      std::min<Clock::duration>(
          limit, table_.find_on_network() != nullptr ? kNetworkNapTime : kMessageReportInterval));
  if (!lock) lock.lock();
}

void Messenger::report_wait(Lock& lock, const Message& message, bool has_limit) {
  const std::vector<int> absent = table_.awaited_by(message);
  const std::string advice = fmt::format("the message has tag {}{}", message.tag,
                                         message.peer == kAnySource ? ", and any source" : "");
  const Wait wait{kind_of(message),
                  message.number,
                  stamp_of(message),
                  *message.awaited_since,
                  absent,
                  advice.c_str(),
                  has_limit ? WaitKind::LimitedMessage : WaitKind::Message};
  lock.unlock();  // The program's interrupt check may run.
  context_.whole.still_waiting(wait);
  lock.lock();
}

// Spins, then yields, then sleeps.
template <typename Awaited>
bool Messenger::wait_for(Lock& lock, Awaited awaited, Clock::time_point deadline) {
  struct Waiter {
    explicit Waiter(int& waiters) noexcept : count(++waiters) {}
    Waiter(const Waiter&) = delete;
    ~Waiter() { --count; }
    int& count;
  } const waiter(waiters_);
  const Patience& patience = context_.terms.patience;
  const bool has_limit = deadline != Clock::time_point::max();
  Clock::time_point moved_at;
  Clock::time_point now = Clock::now();
  const Nanoseconds in_other_calls = statistics_.time_in_calls();
  for (int64_t pauses = 0; Message* message = awaited();) {
    const bool moved = advance();
    if (moved) pauses = 0;
    const Clock::time_point before = std::exchange(now, Clock::now());
    const Nanoseconds waited = std::chrono::nanoseconds(now - before).count();
    add_waiting(*message, nanoseconds_of(before), nanoseconds_of(now));
    // A thread that waits beside the rank's calls does not hold the rank up.
    if (statistics_.time_in_calls() == in_other_calls)
      statistics_.add_time_in_messages(waited / waiters_);
    if ((message = awaited()) == nullptr) break;
    if (pauses++ == 0) moved_at = now;
    if (!message->awaited_since) message->next_report = now + kMessageReportInterval;
    // A message that the network is moving has not stalled, however long it takes.
    if (!message->awaited_since || (moved && message->network_number != 0))
      message->awaited_since = now;
    if (now >= message->next_report) {
      message->next_report = now + kMessageReportInterval;
      table_.links().look_for_departures();
      report_wait(lock, *message, has_limit);
    } else if (now >= deadline) {
      return false;
    } else if (pauses <= patience.spins) {
      frame_comes_shortly(lock);
    } else if (now - moved_at < patience.yield_time && yields_.pays(now)) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
      yields_.note(now, Clock::now());
    } else {
      sleep(lock, deadline - now);
    }
  }
  return true;
}

std::optional<MessageStatus> Messenger::wait(uint64_t id,
                                             std::optional<std::chrono::milliseconds> limit) {
  Lock lock(mutex_);
  const auto unfinished = [&] {
    Message& message = find(id);  // Anew each time, as another thread may wait for it too.
    return message.has_ended ? nullptr : &message;
  };
  if (Message* const message = unfinished()) {
    // Time in which nobody waited is no stall.
    if (message->awaited_since && Clock::now() > message->next_report + kLongestGapInAWait)
      message->awaited_since.reset();
    if (limit && limit->count() == 0) {  // A mere look does not count toward a stall.
      advance();
      if (unfinished() != nullptr) return std::nullopt;
    } else if (!wait_for(lock, unfinished,
                         limit ? Clock::now() + *limit : Clock::time_point::max())) {
      standby_.note_work();  // The messenger's own thread has parked meanwhile.
      return std::nullopt;
    }
  }
  Message& message = find(id);
  if (!message.fault) add_ended(message);
  const MessageStatus status{message.peer, message.bytes};
  const std::optional<Fault> fault = std::move(message.fault);
  table_.erase(id);
  if (table_.has_work()) standby_.note_work();
  lock.unlock();
  if (!fault) return status;
  if (!limit && !fault->is_own_wish) context_.whole.raise(*fault);
  throw FaultError(*fault);
}

void Messenger::cancel(uint64_t id) {
  const Lock lock(mutex_);
  table_.cancel(find(id));
}

void Messenger::close() noexcept {
  const ReserveAccess reserve;
  Lock lock(mutex_);
  if (is_closed_) return;
  wait_for(
      lock, [this] { return table_.find_on_network(); }, Clock::time_point::max());
  if (context_.whole.failed()) advance();
  const int rank = context_.whole.rank();
  table_.close({ncclInvalidUsage, rank,
                fmt::format("rank {} closed the communicator before the message ended", rank),
                true});
  is_closed_ = true;
  standby_.wake();
  wake();
}

void Messenger::serve() noexcept {
  pthread_setname_np(pthread_self(), "tutti-messages");
  Lock lock(mutex_);
  while (!is_closed_) {
    standby_.pause(lock, has_work() && (waiters_ == 0 || expects_puts_), std::chrono::hours(1));
    while (!is_closed_ && waiters_ == 0 && !std::exchange(was_polled_, false) && has_work()) {
      standby_.note_use();
      if (!advance()) sleep(lock, kMessageReportInterval);
      lock.unlock();  // So that the program's threads get their turn between two long copies.
      std::this_thread::yield();
      lock.lock();
    }
  }
}

}  // namespace tutti::host
