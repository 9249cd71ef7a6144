#include "transport/tcp_network.h"

#include <system_error>
#include <thread>

#include "base/error.h"
#include "transport/route_table.h"
#include "transport/tcp_connection.h"

namespace tutti {
namespace {

using TcpClock = std::chrono::steady_clock;
using TcpSeconds = std::chrono::duration<double>;

// Up to this many sockets are simply read. With more, asking which are ready is cheaper.
constexpr size_t kMostReadUnasked = 2;
// On top of the time for which a host may be silent.
constexpr double kLingerSeconds = 5;

struct TcpRoute : TcpConnection {
  using TcpConnection::TcpConnection;

  bool is_busy() const noexcept { return stream && (wants_to_read() || wants_to_write()); }

  bool listed = false;
  bool reported = false;
};

class TcpNetwork final : public Network {
 public:
  TcpNetwork(std::unique_ptr<Connector> connector, int rank, int ranks, double unreachable_seconds)
      : connector_(std::move(connector)),
        faults_(connector_->faults()),
        rank_(rank),
        unreachable_seconds_(unreachable_seconds),
        routes_(ranks) {
    waits_.reserve(1);
  }
  ~TcpNetwork() override { linger(); }

  const char* name() const noexcept override { return "Socket"; }
  bool reaches_gpu_memory() const noexcept override { return false; }
  NetworkMemory register_memory(std::byte* /*data*/, size_t /*bytes*/, MemoryPlace place,
                                int /*dma_buffer*/) override {
    if (place == MemoryPlace::Gpu) fail(ncclInternalError, "sockets cannot reach GPU memory");
    return NetworkMemory::Unregistered;
  }

  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Send, {label, payload});
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Receive, {label, payload});
  }
  uint64_t sent(Route route) const noexcept override {
    const TcpRoute* state = routes_.find(route);
    return state != nullptr ? state->sends.finished() : 0;
  }
  uint64_t received(Route route) const noexcept override {
    const TcpRoute* state = routes_.find(route);
    return state != nullptr ? state->receives.finished() : 0;
  }

  bool progress() noexcept override;
  void sleep(std::chrono::microseconds at_most) noexcept override;
  void wake() noexcept override { connector_->bell().ring(); }
  // The sockets stay open: peers should hear of the fault, not of a broken connection.
  void stop() noexcept override {
    stopped_ = true;
    for (const auto& state : routes_.all()) {
      if (state->stream) state->stream->abandon_parts();
    }
    busy_.clear();
  }

 private:
  TcpRoute& state_of(Route route);
  uint64_t post(Route route, Direction direction, const QueuedMessage& message) noexcept;
  void review(TcpRoute& state) noexcept;
  void report(TcpRoute& state) noexcept;
  void adopt_opened() noexcept;
  void find_ready() noexcept;
  void list_waits() noexcept;
  void note_ready() noexcept;
  void linger() noexcept;

  const std::unique_ptr<Connector> connector_;
  NetworkFaults& faults_;
  const int rank_;
  const double unreachable_seconds_;
  const unsigned generation_ = fork_generation();
  RouteTable<TcpRoute> routes_;
  // Both have room for every route.
  std::vector<TcpRoute*> busy_;
  std::vector<pollfd> waits_;
  bool moved_ = false;        // Outside progress(), which has yet to say so.
  bool knows_ready_ = false;  // From the sleep that has just ended.
  bool stopped_ = false;
};

TcpRoute& TcpNetwork::state_of(Route route) {
  if (TcpRoute* state = routes_.find(route)) return *state;
  busy_.reserve(routes_.all().size() + 1);
  waits_.reserve(routes_.all().size() + 2);
  return routes_.add(route);
}

uint64_t TcpNetwork::post(Route route, Direction direction, const QueuedMessage& message) noexcept
    try {
  if (stopped_) return UINT64_MAX;
  TcpRoute& state = state_of(route);
  MessageQueue& queue = direction == Direction::Send ? state.sends : state.receives;
  const uint64_t number = queue.push(message);
  if (number == 1) {
    log_route(rank_, route, direction, "Socket/0");
    if (!state.stream) connector_->need(route, direction, message.header);
  }
  const bool is_first = number == queue.finished() + 1;
  if (state.stream && direction == Direction::Send) {
    state.may_write |= is_first;
    moved_ |= state.write();
  } else if (state.stream && is_first) {
    moved_ |= state.deliver();
  }
  review(state);
  return number;
} catch (const std::exception&) {
  faults_.fail_here();
  return UINT64_MAX;
}

void TcpNetwork::review(TcpRoute& state) noexcept {
  if (state.refused() || state.read_error() != 0 || state.write_error() != 0) [[unlikely]] {
    report(state);
  }
  if (state.is_busy() && !std::exchange(state.listed, true)) busy_.push_back(&state);
}

// An error arises only in moving a message, which is therefore still the first in its queue.
void TcpNetwork::report(TcpRoute& state) noexcept try {
  if (std::exchange(state.reported, true)) return;
  if (const auto& arrived = state.refused()) {
    return faults_.mismatch(state.route, state.receives.front().header, *arrived);
  }
  const bool sends = state.write_error() != 0;
  errno = sends ? state.write_error() : state.read_error();
  if (is_local_failure(errno)) fail_with_errno(sends ? "sending data" : "receiving data");
  faults_.lose(state.route, sends ? Direction::Send : Direction::Receive,
               (sends ? state.sends : state.receives).front().header, describe_stream_error(errno));
} catch (const std::exception&) {
  faults_.fail_here();
}

void TcpNetwork::adopt_opened() noexcept try {
  for (Connector::Opened& opened : connector_->take_opened()) {
    TcpRoute& state = state_of(opened.route);
    state.stream = std::move(opened.stream);
    review(state);
  }
  for (TcpRoute* state : busy_) state->may_write = true;  // Some stream may have been repaired.
  knows_ready_ = false;
} catch (const std::exception&) {
  faults_.fail_here();
}

bool TcpNetwork::progress() noexcept {
  if (stopped_) return false;
  if (connector_->has_opened()) adopt_opened();
  if (!std::exchange(knows_ready_, false)) find_ready();
  bool moved = std::exchange(moved_, false);
  for (TcpRoute* state : busy_) {
    moved |= state->write();
    moved |= state->read();
  }
  const bool has_time_to_copy = !moved;
  size_t kept = 0;
  for (TcpRoute* state : busy_) {
    if (has_time_to_copy) moved |= state->finish_early();
    review(*state);
    state->listed = state->is_busy();
    if (state->listed) busy_[kept++] = state;
  }
  busy_.resize(kept);
  return moved;
}

void TcpNetwork::find_ready() noexcept {
  // Writing to a full socket again and again would only slow the kernel down.
  const auto is_full = [](const TcpRoute* each) {
    return each->wants_to_write() && !each->may_write;
  };
  if (busy_.size() <= kMostReadUnasked && std::none_of(busy_.begin(), busy_.end(), is_full)) {
    for (TcpRoute* state : busy_) state->may_read = true;
    return;
  }
  list_waits();
  wait_for_descriptors(waits_, {});
  note_ready();
}

void TcpNetwork::list_waits() noexcept {
  waits_.clear();
  for (const TcpRoute* state : busy_) {
    const int events =
        (state->wants_to_read() ? POLLIN : 0) | (state->wants_to_write() ? POLLOUT : 0);
    waits_.push_back({state->stream->fd(), short(events), 0});
  }
}

void TcpNetwork::note_ready() noexcept {
  for (size_t i = 0; i < busy_.size(); ++i) {
    busy_[i]->may_read = (waits_[i].revents & ~POLLOUT) != 0 || busy_[i]->stream->has_input();
    busy_[i]->may_write |= (waits_[i].revents & ~POLLIN) != 0;
  }
}

void TcpNetwork::sleep(std::chrono::microseconds at_most) noexcept {
  const auto has_work = [](const TcpRoute* each) {
    return each->can_finish_early() || (each->wants_to_read() && each->stream->has_input());
  };
  if (!stopped_ && (moved_ || connector_->has_opened())) return;
  if (std::any_of(busy_.begin(), busy_.end(), has_work)) return;
  list_waits();
  waits_.emplace_back();
  knows_ready_ = connector_->bell().wait(waits_, at_most);
  if (knows_ready_) note_ready();
}

// The kernel goes on sending after close(), but the news that this rank has left could overtake
// the data, and unread input would make it reset the connection.
void TcpNetwork::linger() noexcept {
  if (stopped_ || generation_ != fork_generation()) return;
  busy_.clear();
  for (const auto& state : routes_.all()) {
    if (!state->stream) continue;
    state->stream->abandon_parts();
    if (state->stream->unacknowledged_bytes() == 0) continue;
    state->stream->finish_sending();
    busy_.push_back(state.get());
  }
  size_t least_left = SIZE_MAX;
  auto moved_at = TcpClock::now();
  for (std::chrono::microseconds pause{50}; !faults_.failed(); pause += pause / 4) {
    size_t left = 0;
    std::erase_if(busy_, [&](TcpRoute* state) {
      // A peer that has closed its end wants nothing more.
      const size_t bytes = state->stream->unacknowledged_bytes();
      left += bytes;
      return bytes == 0 || !state->discard_input();
    });
    if (left < least_left) moved_at = TcpClock::now();
    least_left = std::min(left, least_left);
    const double waited = TcpSeconds(TcpClock::now() - moved_at).count();
    if (busy_.empty() || waited > unreachable_seconds_ + kLingerSeconds) return;
    pause = std::min(pause, std::chrono::microseconds(10'000));
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::unique_ptr<Network> make_tcp_network(std::unique_ptr<Connector> connector, int rank, int ranks,
                                          double unreachable_seconds) {
  return std::make_unique<TcpNetwork>(std::move(connector), rank, ranks, unreachable_seconds);
}

}  // namespace tutti
