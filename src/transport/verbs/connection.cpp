#include "transport/verbs/connection.h"

#include "base/error.h"
#include "base/log.h"

namespace tutti::verbs {
namespace {

[[noreturn]] void refuse_note(int peer) {
  fail(ncclRemoteError, "rank {} broke the RDMA protocol; use one version of Tutti on all ranks",
       peer);
}

template <typename Body>
Body body_as(std::span<const std::byte> bytes, int peer) {
  Body body;
  if (bytes.size() != sizeof body) refuse_note(peer);
  std::memcpy(&body, bytes.data(), sizeof body);
  return body;
}

}  // namespace

Connection::Connection(Route own_route, Commons& commons, Acquaintance& peer, const Warn& warn)
    : route(own_route), commons_(commons), peer_(peer), warn_(warn), link_(commons, *this, route) {}

uint64_t Connection::post(Direction direction, const QueuedMessage& message) {
  return (direction == Direction::Send ? sender_.queue : receiver_.queue).push(message);
}

bool Connection::advance() noexcept {
  if (stage_ == Stage::Broken) return false;
  try {
    bool moved = sender_.advance();
    moved |= receiver_.advance();
    sent_.store(sender_.queue.finished(), std::memory_order_release);
    received_.store(receiver_.queue.finished(), std::memory_order_release);
    has_moved_since_audit_ |= moved;
    const auto& arrived = receiver_.refused();
    if (!arrived) return moved;
    commons_.faults.mismatch(route, receiver_.queue.front().header, *arrived);
  } catch (const std::exception&) {
    commons_.faults.fail_here();
  }
  stage_ = Stage::Broken;
  return true;
}

void Connection::ask_to_be_woken() noexcept try {
  sender_.ask_to_be_woken();
} catch (const std::exception&) {
  commons_.faults.fail_here();
}

void Connection::stop() noexcept {
  stage_ = Stage::Broken;
  link_.close();
}

void Connection::signalled(Signal signal, size_t rail) noexcept {
  switch (signal.kind()) {
    case Signal::Kind::Frame:
      return receiver_.frame_arrived();
    case Signal::Kind::Part:
      return receiver_.part_arrived(signal.value(), rail);
    case Signal::Kind::Credit:
      return sender_.credit(signal.value());
    case Signal::Kind::Wish:
      return receiver_.wish_arrived();
    case Signal::Kind::Wake:
      return;
  }
}

template <typename Body>
void Connection::tell(Note::Kind kind, const Body& body) {
  const auto bytes = std::as_bytes(std::span(&body, 1));
  commons_.notes.post(route.peer, {.kind = kind, .lane = uint8_t(route.lane), .epoch = epoch_},
                      {bytes.begin(), bytes.end()});
}

void Connection::hear(const Note& note, std::span<std::byte> body) {
  if (stage_ == Stage::Broken || stage_ == Stage::PeerHasLeft) return;
  const auto is_due_in = [&](Stage stage) { return note.epoch == epoch_ && stage_ == stage; };
  if (note.kind == Note::Kind::Write) {
    take_write(note, body);
  } else if (note.kind == Note::Kind::Goodbye) {
    received_at_goodbye_ = note.number;
  } else if (note.kind == Note::Kind::Offer) {
    const auto offer = body_as<Offer>(body, route.peer);
    if (offer.forgives != 0) peer_.failed_with = {};
    if (note.epoch > epoch_) begin(note.epoch, false);
    if (is_due_in(Stage::Offered)) open(offer);
  } else if (note.kind == Note::Kind::Connect && is_due_in(Stage::Connecting)) {
    link_.connect(body_as<LinkAddress>(body, route.peer));
    stage_ = Stage::Connected;
    if (!link_.has_failed()) tell(Note::Kind::Ready, resume_point_);
  } else if (note.kind == Note::Kind::Ready && is_due_in(Stage::Connected)) {
    run(body_as<ResumePoint>(body, route.peer));
  }
  if (link_.has_failed() || received_at_goodbye_) tend();
}

void Connection::begin(uint32_t epoch, bool forgives) {
  if (epoch > 1) {
    for (Card& card : commons_.cards) card.refresh(commons_.settings);
    link_.check_rails();
  }
  note_failures();
  link_.drain();
  link_.close();
  epoch_ = epoch;
  stage_ = Stage::Offered;

  const Settings& settings = commons_.settings;
  // Crossing rails costs less than copying from the GPU for a card that is too far from it.
  const bool needs_near_cards =
      commons_.eager_bytes == 0 &&
      std::any_of(commons_.cards.begin(), commons_.cards.end(),
                  [](const Card& card) { return !card.reaches_gpu_memory; });
  own_offer_ =
      std::make_unique<Offer>(Offer{uint8_t(settings.ib_queue_pairs),
                                    uint8_t(settings.ib_merge_nics ? kMostRails : 1),
                                    settings.cross_nic != CrossNic::Never || needs_near_cards,
                                    forgives,
                                    uint32_t(commons_.cards.size()),
                                    {}});
  for (const Card& card : commons_.cards) {
    own_offer_->ports[card.index] = card.offer();
    own_offer_->ports[card.index].failed_with = peer_.failed_with[card.index];
  }
  tell(Note::Kind::Offer, *own_offer_);
}

void Connection::note_failures() {
  for (const Rail& rail : link_.rails()) {
    if (rail.failure.empty()) continue;
    peer_.failed_with[rail.card->index] |= 1U << rail.peer_index;
    commons_.call_service();  // The other connections on that rail need not wait to find out.
    const Port& port = rail.card->port;
    troubles_.emplace_back(
        rail.card->index,
        fmt::format("RDMA from port {} to port {} of {} has failed: {}",
                    rail.card->offer().describe(), rail.peer.describe(),
                    commons_.name_of_rank(route.peer),
                    port.is_usable() ? rail.failure : port.name() + ": " + port.obstacle));
  }
}

void Connection::open(const Offer& theirs) {
  if (theirs.port_count > kMostPorts ||
      theirs.queue_pairs > LinkAddress::kMostQueuePairs / kMostRails) {
    refuse_note(route.peer);
  }
  const std::unique_ptr<Offer> own = std::move(own_offer_);
  const bool is_lower = commons_.rank < route.peer;
  const PairingRules rules{std::min(own->most_rails, theirs.most_rails),
                           own->may_cross_rails != 0 && theirs.may_cross_rails != 0};
  std::vector<Rail> rails;
  for (const auto [lower, higher] : is_lower ? pair_ports(own->listed(), theirs.listed(), rules)
                                             : pair_ports(theirs.listed(), own->listed(), rules)) {
    const size_t far = is_lower ? higher : lower;
    rails.push_back({&commons_.cards[is_lower ? lower : higher], far, theirs.ports[far]});
  }
  // Small messages keep to the first rail, so each lane has another first.
  if (!rails.empty()) {
    std::rotate(rails.begin(), rails.begin() + route.lane % std::ssize(rails), rails.end());
  } else if (epoch_ == 1) {
    troubles_.emplace_back(0, fmt::format("no working RDMA port is on a fabric with one of {}",
                                          commons_.name_of_rank(route.peer)));
  }
  // The peer's last writes over TCP came before its offer.
  resume_point_ = receiver_.restart();
  link_.open(epoch_, std::move(rails), std::max(own->queue_pairs, theirs.queue_pairs));
  const LinkAddress address = link_.address();
  stage_ = Stage::Connecting;
  if (!link_.has_failed()) tell(Note::Kind::Connect, address);
}

void Connection::run(const ResumePoint& point) {
  sender_.pause();
  if (!sender_.resume(point)) {
    fail(ncclSystemError, "{} has lost a message that its network card had acknowledged{}",
         commons_.name_of_rank(route.peer),
         troubles_.empty() ? "" : "; " + troubles_.front().second);
  }
  sending_epoch_ = epoch_;
  stage_ = Stage::Running;
  link_.start();
  announce();
}

void Connection::announce() {
  std::string via;
  for (const Rail& rail : link_.rails()) via += (via.empty() ? "" : "+") + rail.card->port.name();
  if (via.empty()) via = "TCP";
  log::info(log::Subsystem::Net, "NET/IB : Lane {} between ranks {} and {} uses {}", route.lane,
            commons_.rank, route.peer, via);
  for (const auto& [card, text] : std::exchange(troubles_, {})) {
    warn_(card, fmt::format("{}: {}; traffic goes on over {}, with nothing lost",
                            commons_.name_of_rank(commons_.rank), text, via));
  }
}

void Connection::take_write(const Note& note, std::span<std::byte> body) {
  Place target = receiver_.granted(note.number, body.size());
  if (note.number < sizeof(Mailbox) && body.size() <= sizeof(Mailbox) - note.number) {
    target = {reinterpret_cast<std::byte*>(&link_.mailboxes().in) + note.number};
  }
  if (target.data == nullptr) refuse_note(route.peer);
  commons_.memory.copy(target, {body.data()}, body.size());
  if (note.has_signal) signalled(Signal::from_word(note.signal), 0);
}

// TCP delivers it even if a new epoch has begun since.
void Connection::note_sent(const Note& note, uint8_t ticket) noexcept {
  if (note.epoch == sending_epoch_) sender_.acknowledged(ticket);
}

void Connection::tend() {
  if (stage_ == Stage::Broken) return;
  if (received_at_goodbye_) {
    if (has_work() || link_.has_failed()) wind_up();
    return;
  }
  const bool shares_failed_rail =
      std::any_of(link_.rails().begin(), link_.rails().end(), [&](const Rail& rail) {
        return (peer_.failed_with[rail.card->index] >> rail.peer_index & 1) != 0;
      });
  if (link_.has_failed() || shares_failed_rail || (epoch_ == 0 && peer_.is_heard)) {
    begin(epoch_ + 1, false);
  }
}

// The peer's count stands in for acknowledgements that were lost.
void Connection::wind_up() {
  if (stage_ != Stage::PeerHasLeft) {
    link_.drain();
    link_.close();
    stage_ = Stage::PeerHasLeft;
    receiver_.restart();
    sender_.pause();
    sender_.skip_to(*received_at_goodbye_);
  }
  advance();
  if (!has_work()) return;
  const auto [direction, header] = first_waiting();
  commons_.faults.lose(route, direction, header, "it has left");
  stage_ = Stage::Broken;
}

std::pair<Direction, MessageHeader> Connection::first_waiting() noexcept {
  if (receiver_.queue.empty()) return {Direction::Send, sender_.queue.front().header};
  return {Direction::Receive, receiver_.queue.front().header};
}

void Connection::audit() {
  link_.check_rails();
  if (std::exchange(has_moved_since_audit_, !has_work()) || !has_work()) return;
  sender_.ask_to_be_woken();
  const auto [direction, header] = first_waiting();
  if (!received_at_goodbye_ && commons_.faults.blame_lost_notes(route, direction, header)) {
    stage_ = Stage::Broken;
  }
}

void Connection::try_rails_again() {
  if (stage_ != Stage::Broken && epoch_ > 0 && !received_at_goodbye_) begin(epoch_ + 1, true);
}

void Connection::say_goodbye() {
  if (!peer_.is_heard || received_at_goodbye_) return;
  commons_.notes.post(route.peer, {.kind = Note::Kind::Goodbye,
                                   .lane = uint8_t(route.lane),
                                   .number = receiver_.queue.finished()});
}

}  // namespace tutti::verbs
