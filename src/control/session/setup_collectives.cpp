// RankSession's slow collectives, each a meeting of one round.
#include <numeric>

#include "control/messages/wording.h"
#include "control/session/rank_session.h"

namespace tutti {
namespace {

// Holds a setup step to the session's rules for any wait.
class SetupVigil final : public Vigil {
 public:
  SetupVigil(RankSession& session, const std::vector<int>& ranks, int host)
      : session_(session), ranks_(ranks), host_(host) {}

  void check() override { session_.throw_if_failed(); }

  void still_absent(const wire::Absent* absent) override {
    std::vector<int> missing = absent ? ranks_in_seats(*absent, ranks_) : std::vector{host_};
    std::erase(missing, session_.rank());  // Its own control thread is merely slow.
    session_.still_waiting({Collective::Barrier, kSetupCallNumber, Stamp{}, since_, missing});
    check();
  }

  Fault explain_loss_of_host(const LinkEnd& end) override {
    // The host's departure, or the fault behind it, usually shows within a moment.
    for (const Moment start = ControlClock::now(); seconds_since(start) < 0.5;) {
      still_absent(nullptr);
      std::this_thread::sleep_for(kControlTick / 2);
    }
    return {ncclRemoteError, host_,
            fmt::format("lost the connection to {} in a setup step ({})",
                        session_.roster().name(host_), end.detail)};
  }

 private:
  RankSession& session_;
  const std::vector<int>& ranks_;
  const int host_;
  const Moment since_ = ControlClock::now();
};

}  // namespace

MeetingKey RankSession::next_meeting(Occasion occasion, uint64_t topic) {
  refuse_if_inherited();
  const ControlLock lock = lock_control();  // A Grow runs beside its parent's own calls.
  return {id(), occasion, topic + ++meeting_counts_[{occasion, topic}]};
}

Gathering RankSession::meet(const std::vector<int>& ranks, int host, std::string purpose,
                            ByteString mine, SharedFd fd) {
  throw_if_failed();
  const MeetingKey key =
      next_meeting(Occasion::Setup, int(ranks.size()) == size() ? 0 : member(rank_).host_key);
  if (ranks.size() == 1) return {0, std::move(mine), std::move(fd)};
  Attendance attendance(*hub_, {roster().card(host).endpoint}, site_.origin(),
                        make_ticket(key, ranks, rank_, member(rank_), std::move(purpose)));
  SetupVigil vigil(*this, ranks, host);
  in_setup_ = true;
  try {
    Gathering gathering = attendance.round(vigil, std::move(mine), true, std::move(fd));
    in_setup_ = false;
    return gathering;
  } catch (const Error& error) {
    in_setup_ = false;
    if (!failed()) raise(fault_for_peers(error, rank_, member(rank_), "a setup step"));
    if (const auto shared = site_.block().fault()) attendance.call_off(*shared);
    // Peers hear of this rank's own error as a remote one.
    if (dynamic_cast<const FaultError*>(&error) != nullptr) throw_if_failed();
    throw;
  }
}

std::vector<std::byte> RankSession::all_gather_bytes(std::span<const std::byte> mine) {
  std::vector<int> everyone(roster().cards.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return meet(everyone, 0, fmt::format("a setup step (gathering {} bytes)", mine.size()),
              {mine.begin(), mine.end()}, nullptr)
      .contributions;
}

std::vector<std::byte> RankSession::all_gather_on_host(std::span<const std::byte> mine) {
  const std::vector<int> ranks = roster().ranks_on_host_of(rank_);
  return meet(ranks, ranks.front(), fmt::format("a setup step (gathering {} bytes)", mine.size()),
              {mine.begin(), mine.end()}, nullptr)
      .contributions;
}

Fd RankSession::broadcast_descriptor(int root, int fd) {
  if (!roster().has(root) || !roster().same_host(root, rank_)) {
    fail(ncclInternalError, "rank {}: rank {} is not on this host to share memory", rank_, root);
  }
  // Every setup step of one host meets at the same rank, so that differing steps are noticed.
  const std::vector<int> ranks = roster().ranks_on_host_of(rank_);
  return own_copy_of(meet(ranks, ranks.front(),
                          fmt::format("a setup step (sharing the memory of rank {})", root), {},
                          share_copy_of(root == rank_ ? fd : -1))
                         .fd);
}

}  // namespace tutti
