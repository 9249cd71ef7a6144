#include "transport/verbs/service.h"

#include "base/log.h"
#include "base/thread.h"

namespace tutti::verbs {
namespace {

constexpr std::chrono::milliseconds kServiceTick{100};
// A switch may forward nothing yet when the port comes up.
constexpr std::chrono::seconds kPortSettlingTime{1};
// One port's failure is felt by every connection, and each would warn of it.
constexpr std::chrono::seconds kQuietAfterWarning{60};
constexpr std::chrono::milliseconds kLongestGoodbye{250};

}  // namespace

Service::Service(NetworkSetup setup, std::unique_ptr<Network> sockets, NetworkFaults& faults)
    : commons_{.settings = std::move(setup.settings),
               .rank = setup.rank,
               .name_of_rank = std::move(setup.name_of_rank),
               // Copying a small message from or to the GPU would cost more than a grant does.
               .eager_bytes = setup.any_rank_reaches_gpu_memory ? 0 : kMostEagerBytes,
               .faults = faults,
               .cards = {},
               .notes = Notes(std::move(sockets))} {
  for (CardChoice& card : setup.cards) {
    commons_.cards.emplace_back(std::move(card), commons_.cards.size());
  }
  thread_ = start_thread([this] { serve(); });
}

Service::~Service() {
  is_quitting_ = true;
  commons_.notes.wake();
  thread_.join();
  if (is_stopped_) {
    commons_.notes.stop();
  } else {
    say_goodbye();
  }
}

void Service::say_goodbye() noexcept try {
  for (Connection* each : connections_) each->say_goodbye();
  const Notes::Handlers deaf{[](auto&&...) {}, [](auto&&...) {}};
  const auto is_owed = [&](const auto& peer) {
    return peer.second.is_heard && commons_.notes.has_unsent(peer.first);
  };
  for (const auto deadline = Clock::now() + kLongestGoodbye; Clock::now() < deadline;) {
    const bool moved = commons_.notes.exchange(deaf);
    if (std::none_of(peers_.begin(), peers_.end(), is_owed)) return;
    if (!moved) commons_.notes.sleep(kLongestGoodbye / 10);
  }
} catch (const std::exception& error) {
  log::info(log::Subsystem::Net, "NET/IB : Leaving without a goodbye: {}", error.what());
}

Connection& Service::connection(Route route) {
  const auto [entry, is_new] = peers_.try_emplace(route.peer);
  Peer& peer = entry->second;
  if (is_new) commons_.notes.post(route.peer, {.kind = Note::Kind::Hello});
  std::unique_ptr<Connection>& known = peer.lanes[size_t(route.lane)];
  if (known) return *known;
  if (connections_.size() == busy_.capacity()) busy_.reserve(2 * connections_.size() + 1);
  connections_.reserve(busy_.capacity());
  known = std::make_unique<Connection>(route, commons_, peer, warn_);
  connections_.push_back(known.get());
  commons_.call_service();
  return *known;
}

uint64_t Service::post(Connection& connection, Direction direction, QueuedMessage message) {
  if (message.memory == NetworkMemory::Unregistered) {
    message.memory = commons_.memory.find_buffer(message.data, message.header.bytes);
  }
  const uint64_t number = connection.post(direction, message);
  has_moved_ |= connection.advance();
  if (!std::exchange(connection.listed, true)) busy_.push_back(&connection);
  return number;
}

bool Service::advance() noexcept {
  bool moved = false;
  for (Card& card : commons_.cards) moved |= card.poll();
  std::erase_if(busy_, [&](Connection* each) {
    moved |= each->advance();
    each->listed = each->has_work();
    return !each->listed;
  });
  return moved;
}

bool Service::progress() noexcept {
  if (is_stopped_) return false;
  const bool moved = advance();
  return std::exchange(has_moved_, false) || moved;
}

bool Service::prepare_to_sleep() noexcept {
  if (is_stopped_) return false;
  has_moved_ |= advance();
  if (has_moved_) return true;
  for (Connection* each : busy_) each->ask_to_be_woken();
  return false;
}

void Service::drop_unused_buffers() noexcept {
  const auto has_messages = [](const Connection* each) { return each->has_messages(); };
  if (is_stopped_ || std::none_of(connections_.begin(), connections_.end(), has_messages)) {
    commons_.memory.drop_removed_buffers();
  }
}

void Service::stop() noexcept {
  is_stopped_ = true;
  is_quitting_ = true;
  commons_.notes.wake();
  busy_.clear();
  for (Connection* each : connections_) each->stop();
}

std::unique_lock<std::mutex> Service::take_turn() noexcept {
  wants_mutex_.store(true, std::memory_order_relaxed);
  std::unique_lock lock(mutex);
  wants_mutex_.store(false, std::memory_order_relaxed);
  return lock;
}

void Service::serve() noexcept try {
  pthread_setname_np(pthread_self(), "tutti-rdma");
  const Notes::Handlers handlers{
      [this](int rank, const Note& note, std::span<std::byte> body) { hear(rank, note, body); },
      [this](int rank, const Note& note, uint8_t ticket) {
        const auto lock = take_turn();
        peers_[rank].lanes[note.lane]->note_sent(note, ticket);
      }};
  for (Clock::time_point next_audit = Clock::now() + kServiceTick; !is_quitting_;) {
    const bool has_news = commons_.notes.exchange(handlers);
    bool moved = false;
    {
      const auto lock = take_turn();
      if (is_stopped_) return;
      moved = advance();
      if (Clock::now() >= next_audit) {
        audit();
        next_audit = Clock::now() + kServiceTick;
      }
      while (std::exchange(commons_.needs_tending, false)) {
        for (Connection* each : connections_) {
          each->tend();
          moved |= each->advance();
        }
      }
      has_moved_ |= moved;
    }
    if (moved || has_news) bell.ring();
    if (!has_news) commons_.notes.sleep(kServiceTick);
  }
} catch (const std::exception&) {
  commons_.faults.fail_here();
}

void Service::hear(int rank, const Note& note, std::span<std::byte> body) {
  const auto lock = take_turn();
  if (is_stopped_) return;
  if (!std::exchange(peers_[rank].is_heard, true)) commons_.needs_tending = true;
  if (note.kind == Note::Kind::Hello) return;
  if (note.lane >= kNoteLane) fail(ncclRemoteError, "rank {} sent a note for no lane", rank);
  connection({rank, note.lane}).hear(note, body);
}

void Service::audit() {
  const Clock::time_point now = Clock::now();
  for (Card& card : commons_.cards) {
    card.refresh(commons_.settings);
    if (!card.usable_since || now - *card.usable_since < kPortSettlingTime) continue;
    card.usable_since.reset();
    log::info(log::Subsystem::Net, "NET/IB : Port {} is back", card.port.name());
    for (auto& [rank, peer] : peers_) retry_rails(peer, !card.is_near);
  }
  // No event tells when a switch or a cable further away works again.
  for (auto& [rank, peer] : peers_) {
    if (peer.failed_with == Acquaintance{}.failed_with) {
      peer.retry_at.reset();
    } else if (!peer.retry_at) {
      peer.retry_at = now + peer.retry_after;
    } else if (now >= *peer.retry_at) {
      peer.retry_at.reset();
      peer.retry_after *= 2;
      retry_rails(peer, false);
    }
  }
  for (Connection* each : connections_) each->audit();
  drop_unused_buffers();
  commons_.needs_tending = true;
}

void Service::retry_rails(Peer& peer, bool only_from_tcp) {
  for (const std::unique_ptr<Connection>& each : peer.lanes) {
    if (!each || (only_from_tcp && !each->is_on_tcp())) continue;
    peer.failed_with = {};
    each->try_rails_again();
  }
}

void Service::warn(size_t card, const std::string& text) {
  const Clock::time_point now = Clock::now();
  if (now < quiet_until_[card] || commons_.faults.failed()) {
    return log::info(log::Subsystem::Net, "NET/IB : {}", text);
  }
  quiet_until_[card] = now + kQuietAfterWarning;
  log::alert("{}", text);
}

}  // namespace tutti::verbs
