#include "control/bootstrap/founding.h"

#include "base/log.h"
#include "control/bootstrap/founding_vigil.h"
#include "control/process/meeting_tree.h"
#include "transport/interfaces.h"

namespace tutti {
namespace {

wire::Attend ticket_for(const Convocation& convocation) {
  wire::Attend ticket = make_ticket(convocation.key, convocation.ranks, convocation.rank,
                                    convocation.card.member, convocation.purpose);
  // In good time for the first report, and no sooner: a busy relay should not cost the root calls.
  double first_report_seconds = 240;
  for (const double each :
       {convocation.settings.stall_seconds, convocation.settings.timeout_seconds}) {
    if (each > 0) first_report_seconds = std::min(first_report_seconds, each);
  }
  ticket.stranded_after_milliseconds = int(first_report_seconds * 1e3 / 4);
  return ticket;
}

// A guest at a convocation, who tells the others why if it has to leave.
class Delegate {
 public:
  Delegate(Hub& hub, const Convocation& convocation)
      : convocation_(convocation),
        vigil_(hub, convocation),
        attendance_(hub, convocation.venue,
                    {convocation.card.member.host_key, convocation.settings.unreachable_seconds},
                    ticket_for(convocation)) {}

  Gathering round(ByteString mine, bool last_round, SharedFd fd = nullptr) {
    Gathering gathering = attendance_.round(vigil_, std::move(mine), last_round, std::move(fd));
    convocation_.has_met = true;
    vigil_.end_round();
    return gathering;
  }
  void offer_to_relay(wire::RelayOffer offer) { attendance_.offer_to_relay(std::move(offer)); }
  FoundingVigil& vigil() noexcept { return vigil_; }
  void lend_attention_to(FoundingVigil& other) noexcept { other.also_watch(attendance_, vigil_); }

  template <typename Business>
  auto conduct(Business business) {
    try {
      return with_errors_only(business);
    } catch (const Error& error) {
      const Member& self = convocation_.card.member;
      attendance_.call_off(fault_for_peers(error, convocation_.rank, self, convocation_.purpose));
      if (dynamic_cast<const FaultError*>(&error) != nullptr) vigil_.dump(error.what());
      throw;
    }
  }

 private:
  const Convocation& convocation_;
  FoundingVigil vigil_;
  Attendance attendance_;
};

// Threads of one process all get the same failure, which is printed once.
template <typename Business>
auto announcing_failure(const Convocation& convocation, Business business) {
  static std::atomic<uint64_t> last_announced{0};
  try {
    return business();
  } catch (const FaultError& error) {
    // Ranks that time out together each word it in their own way.
    const char* cause = error.code() == ncclTimeout ? "timeout" : error.what();
    const uint64_t mark = hash_text(cause, convocation.key.scope + convocation.key.number);
    if (last_announced.exchange(mark) != mark) log::alert("{}", error.what());
    throw;
  }
}

std::shared_ptr<const Roster> read_roster(const Gathering& gathering, int size) {
  static auto* const known = new WeakMap<uint64_t, const Roster>;
  const ControlLock lock = lock_control();
  return known->find_or_make(gathering.nonce, [&] {
    auto cards = wire::parse_cards(gathering.contributions, size);
    if (!cards) fail(ncclInternalError, "the list of ranks is malformed");
    return std::make_shared<const Roster>(Roster{gathering.nonce, std::move(*cards)});
  });
}

class Founder {
 public:
  explicit Founder(const Convocation& convocation)
      : convocation_(convocation),
        rank_(seat_of(convocation.rank, convocation.ranks)),
        delegate_(*hub_, convocation) {}

  std::unique_ptr<Membership> found() {
    return delegate_.conduct([&] {
      if (convocation_.listens_early) listen_early();
      exchange_cards();
      // Ranks that all share a host keep no TCP port open.
      const bool many_hosts = roster_->ranks_on_host_of(rank_).size() < roster_->cards.size();
      const auto lacks_address = [](const Card& card) { return card.endpoint.addresses.empty(); };
      if (!many_hosts) {
        close_listeners();
      } else if (std::any_of(roster_->cards.begin(), roster_->cards.end(), lacks_address)) {
        if (listeners_.empty()) listeners_ = listen_for_other_hosts(*hub_, convocation_.settings);
        exchange_cards();
      }
      session_ = std::make_unique<RankSession>(roster_, rank_, share_block(), listeners_,
                                               convocation_.settings);
      session_->link_measurement() = convocation_.link_measurement;
      if (many_hosts) {
        delegate_.round({}, false);
        meet_neighbours();
      }
      // Only now is every rank watched by the others, and the meeting no longer needed for that.
      delegate_.round({}, true);
      return std::move(session_);
    });
  }

  Founder(const Founder&) = delete;
  Founder& operator=(const Founder&) = delete;
  ~Founder() {
    session_.reset();
    close_listeners();
  }

 private:
  int label_of(int rank) const noexcept { return convocation_.ranks[size_t(rank)]; }

  void listen_early() {
    try {
      listeners_ = listen_for_other_hosts(*hub_, convocation_.settings);
    } catch (const Error&) {
      return;  // If it matters, it fails again after the first round, where the others hear why.
    }
    if (convocation_.guests_of_id <= kFanOut) return;
    delegate_.offer_to_relay(
        {hub_->endpoint(convocation_.card.member.host_key, listeners_), convocation_.guests_of_id});
  }

  void close_listeners() noexcept {
    const ControlLock lock = lock_control();
    listeners_.clear();
  }

  void exchange_cards() {
    Card card = convocation_.card;
    card.endpoint = hub_->endpoint(card.member.host_key, listeners_);
    roster_ =
        read_roster(delegate_.round(wire::to_bytes(card), false), int(convocation_.ranks.size()));
    const wire::Node& root = convocation_.venue.path.back();
    if (root.rank >= 0) return;
    for (int rank = roster_->size() - 1; rank >= 0; --rank) {
      if (roster_->card(rank).endpoint.hub_key == root.endpoint.hub_key) {
        delegate_.vigil().learn_host_rank(label_of(rank));
      }
    }
  }

  SharedFd share_block() {
    const std::vector<int> ranks = roster_->ranks_on_host_of(rank_);
    const int leader = ranks.front();
    SharedFd block;
    if (rank_ == leader) block = std::make_shared<Fd>(HostBlock::create(roster_->size(), ranks));
    if (ranks.size() == 1) return block;

    Convocation local = convocation_;
    local.key = {roster_->id, Occasion::HostBlock, roster_->member(rank_).host_key};
    local.venue = {path_to_root(*roster_, ranks, rank_, local.key)};
    for (wire::Node& node : local.venue.path) {
      node.name = introduce(label_of(node.rank), roster_->member(node.rank));
      node.rank = label_of(node.rank);
    }
    local.ranks.clear();
    for (const int rank : ranks) local.ranks.push_back(label_of(rank));
    Delegate delegate(*hub_, local);
    delegate_.lend_attention_to(delegate.vigil());
    return delegate.conduct([&] { return delegate.round({}, true, std::move(block)).fd; });
  }

  // The caller and its parent know the ranks by their old numbers.
  void throw_if_failed() const {
    std::optional<Fault> fault = session_->failed() ? session_->fault() : std::nullopt;
    if (!fault) return;
    if (const int rank = fault->culprit; roster_->has(rank) && label_of(rank) != rank) {
      fault->culprit = label_of(rank);
      fault->message =
          fmt::format("{} failed at {}; in the new communicator, {}", convocation_.purpose,
                      introduce(fault->culprit, roster_->member(rank)), fault->message);
    }
    throw FaultError(*fault);
  }

  void meet_neighbours() {
    FoundingVigil vigil(*hub_, convocation_);
    delegate_.lend_attention_to(vigil);
    Neighbours& neighbours = session_->site().neighbours();
    for (;;) {
      ControlLock lock = lock_control();
      neighbours.connect();
      std::vector<int> silent = neighbours.wait_for_answers(lock);
      lock.unlock();
      if (silent.empty()) return;
      vigil.check();
      throw_if_failed();
      for (int& rank : silent) rank = label_of(rank);
      vigil.wait_for(silent, 0, true);
    }
  }

  HubUse hub_;
  const Convocation& convocation_;
  const int rank_;
  Delegate delegate_;
  Listeners listeners_;
  std::shared_ptr<const Roster> roster_;
  std::unique_ptr<RankSession> session_;
};

}  // namespace

ByteString gather_at(const Convocation& convocation, ByteString mine) {
  const ReserveAccess reserve;
  const HubUse hub;
  Delegate delegate(*hub, convocation);
  return announcing_failure(convocation, [&] {
    return delegate.conduct([&] { return delegate.round(std::move(mine), true).contributions; });
  });
}

std::unique_ptr<Membership> found_communicator(const Convocation& convocation) {
  const ReserveAccess reserve;
  return announcing_failure(convocation, [&] { return Founder(convocation).found(); });
}

Listeners listen_for_other_hosts(Hub& hub, const Settings& settings) {
  const InterfaceChoice choice = choose_interfaces(list_interfaces(), settings);
  std::vector<SocketAddress> addresses;
  std::string names;
  for (const Interface& interface : choice.interfaces) {
    addresses.push_back(interface.address);
    names += fmt::format("{}{}:{}", names.empty() ? "" : ", then ", interface.name,
                         ip_text(interface.address));
  }
  log::info(log::Subsystem::Bootstrap, "Bootstrap: Using {} ({})", names, choice.reason);
  const ControlLock lock = lock_control();
  return hub.listen_on(addresses, settings.unreachable_seconds);
}

}  // namespace tutti
