#include "transport/verbs/link.h"

#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/memory_reserve.h"

namespace tutti::verbs {

Link::Link(Commons& commons, Listener& listener, Route route)
    : commons_(commons),
      listener_(listener),
      route_(route),
      mailboxes_(commons.memory.keep_chunk()) {}

void Link::open(uint32_t epoch, std::vector<Rail> rails, size_t queue_pairs_per_rail) {
  epoch_ = epoch;
  peer_mailbox_ = 0;
  rails_ = std::move(rails);
  reaches_gpu_memory_ = std::all_of(rails_.begin(), rails_.end(),
                                    [](const Rail& rail) { return rail.card->reaches_gpu_memory; });
  QueuePair::Listener& self = *this;
  for (size_t path = 0; path < rails_.size() * queue_pairs_per_rail; ++path) {
    const size_t rail = path % rails_.size();
    Card& card = *rails_[rail].card;
    try {
      pairs_.push_back(
          std::make_unique<QueuePair>(self, card, rail, QueuePair::Role::Data, commons_.settings));
      if (path != rail || !reaches_gpu_memory_ || !card.needs_flush) continue;
      auto& flusher = flushers_[rail];
      flusher =
          std::make_unique<QueuePair>(self, card, rail, QueuePair::Role::Flush, commons_.settings);
      flusher->connect(card.offer(), flusher->address(), commons_.settings);
    } catch (const Error& error) {
      return fail_rail(rail, error.what());
    }
  }
}

LinkAddress Link::address() {
  LinkAddress own;
  if (is_tcp()) return own;
  own.mailbox = uintptr_t(&mailboxes().in);
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    if (const ibv_mr* known = registration(mailboxes_, rail)) own.keys[rail] = known->rkey;
  }
  for (size_t path = 0; path < pairs_.size(); ++path)
    own.queue_pairs[path] = pairs_[path]->address();
  return own;
}

void Link::connect(const LinkAddress& peer) {
  peer_mailbox_ = peer.mailbox;
  for (size_t path = 0; path < pairs_.size(); ++path) {
    const size_t rail = pairs_[path]->rail;
    rails_[rail].mailbox_key = peer.keys[rail];
    if (!rails_[rail].failure.empty()) continue;
    try {
      pairs_[path]->connect(rails_[rail].peer, peer.queue_pairs[path], commons_.settings);
    } catch (const Error& error) {
      fail_rail(rail, error.what());
    }
  }
}

void Link::drain() noexcept {
  is_started_ = false;
  for (const auto& pair : pairs_) pair->halt();
  // A card that has died may never answer. If that loses a message, resuming will show it.
  const auto start = std::chrono::steady_clock::now();
  for (const auto& pair : pairs_) {
    const auto deadline =
        start + std::chrono::milliseconds(pair->card.port.device->is_dead() ? 2 : 2000);
    pair->card.poll();
    while (!pair->is_drained() && std::chrono::steady_clock::now() < deadline) {
      if (!pair->card.poll()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

void Link::close() noexcept {
  is_started_ = false;
  has_failed_ = false;
  pairs_.clear();
  flushers_ = {};
  rails_.clear();
}

// A card's own retries take half a minute by default. That is too long for finding out that a path
// has never worked, or what a port's state already shows. And Soft-RoCE's may never end.
void Link::check_rails() {
  constexpr double kLeastPatienceSeconds = 60;
  const Settings& settings = commons_.settings;
  const double retries = std::ldexp(4.096e-6, settings.ib_timeout) * (settings.ib_retries + 1);
  for (const auto& pair : pairs_) {
    const double silence = pair->measure_silence().count();
    if (!pair->card.port.is_usable()) {
      fail_rail(pair->rail, pair->card.port.obstacle.c_str());
    } else if (!pair->has_had_answer() && settings.unreachable_seconds > 0 &&
               silence > settings.unreachable_seconds / 2) {
      fail_rail(pair->rail, "nothing gets through; check the GID, the routes and the MTU");
    } else if (settings.ib_timeout != 0 && silence > std::max(kLeastPatienceSeconds, 2 * retries)) {
      fail_rail(pair->rail, "the card has long had no answer");
    }
  }
}

void Link::fail_rail(size_t rail, const char* cause) noexcept {
  const ReserveAccess reserve;
  if (rails_[rail].failure.empty()) rails_[rail].failure = cause;
  has_failed_ = true;
  commons_.call_service();
}

const ibv_mr* Link::registration(Place place, size_t rail) noexcept try {
  return &commons_.memory.registration(*place.region, *rails_[rail].card);
} catch (const std::exception& error) {
  fail_rail(rail, error.what());
  return nullptr;
}

void Link::post(size_t path, Place from, size_t bytes, WorkRequest request) {
  if (is_tcp()) {
    NoteBody body(bytes);
    commons_.memory.copy({body.data()}, from, bytes);
    return commons_.notes.post(route_.peer,
                               {.kind = Note::Kind::Write,
                                .lane = uint8_t(route_.lane),
                                .has_signal = request.signal.has_value(),
                                .epoch = epoch_,
                                .signal = request.signal ? request.signal->word : 0,
                                .number = request.address},
                               std::move(body), request.ticket);
  }
  QueuePair& pair = *pairs_[path];
  const ibv_mr* known = registration(from, pair.rail);
  if (known == nullptr) return;
  const Settings& settings = commons_.settings;
  request.local = {uintptr_t(from.data), uint32_t(bytes), known->lkey};
  request.may_inline = !from.is_on_gpu();
  request.signals_apart = request.signals_apart && bytes > settings.ib_adaptive_bytes &&
                          settings.ib_adaptive_routing.value_or(!pair.card.port.is_roce());
  pair.post(request);
}

void Link::write_record(void* record, size_t bytes, std::optional<Signal> signal,
                        std::optional<uint8_t> ticket) {
  const uint64_t offset = uintptr_t(record) - uintptr_t(&mailboxes().out);
  post(0, {static_cast<std::byte*>(record), mailboxes_.region}, bytes,
       {.address = peer_mailbox_ + offset,
        .key = is_tcp() ? 0 : rails_[0].mailbox_key,
        .signal = signal,
        .ticket = ticket});
}

void Link::write_data(size_t path, const Grant& grant, const DataWrite& write) {
  post(path, write.from, write.bytes,
       {.address = grant.address + write.offset,
        .key = is_tcp() ? 0 : grant.keys[pairs_[path]->rail],
        .signal = write.signal,
        .ticket = write.ticket,
        .signals_apart = true});
}

void Link::fill_in(Grant& grant, Place place, uint32_t slot) {
  grant.address = is_tcp() ? tcp_address_of_grant(slot) : uintptr_t(place.data);
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    if (const ibv_mr* known = registration(place, rail)) grant.keys[rail] = known->rkey;
  }
}

// A read over PCIe cannot overtake the writes before it.
bool Link::flush(size_t rail, Place written, uint8_t slot) noexcept {
  if (!flushers_[rail]) return false;
  const ibv_mr* source = registration(written, rail);
  const ibv_mr* sink = registration(mailboxes_, rail);
  if (source == nullptr || sink == nullptr) return true;
  static_assert(sizeof(Mailboxes) < kChunkBytes);
  flushers_[rail]->post({.opcode = IBV_WR_RDMA_READ,
                         .local = {uintptr_t(mailboxes_.data + sizeof(Mailboxes)), 1, sink->lkey},
                         .address = uintptr_t(written.data),
                         .key = source->rkey,
                         .ticket = slot,
                         .may_inline = false});
  return true;
}

void Link::signalled(QueuePair& pair, Signal signal) noexcept {
  listener_.signalled(signal, pair.rail);
}

void Link::completed(QueuePair& pair, uint8_t ticket) noexcept {
  pair.role == QueuePair::Role::Data ? listener_.acknowledged(ticket) : listener_.flushed(ticket);
}

}  // namespace tutti::verbs
