// RankSession's slow collectives, each a meeting of one round.
#include <numeric>

#include "control/messages/wording.h"
#include "control/process/meeting_tree.h"
#include "control/session/rank_session.h"

namespace tutti {
namespace {

// Holds a setup step to the session's rules for any wait.
class SetupVigil final : public Vigil {
 public:
  SetupVigil(RankSession& session, const std::vector<int>& ranks)
      : session_(session), ranks_(ranks) {}

  void check() override { session_.throw_if_failed(); }
  void still_absent(const wire::Absent& absent) override {
    wait_for(ranks_in_seats(absent, ranks_));
  }
  void still_silent(const wire::Node& node) override {
    if (session_.roster().has(node.rank)) wait_for({node.rank});
  }

  Fault explain_loss_of(const wire::Node& node, const LinkEnd& end) override {
    // Its departure, or the fault behind that, usually shows within a moment.
    for (const Moment start = ControlClock::now(); seconds_since(start) < 0.5;) {
      still_silent(node);
      std::this_thread::sleep_for(kControlTick / 2);
    }
    return {ncclRemoteError, node.rank,
            fmt::format("lost the connection to {} in a setup step ({})", node.name, end.detail)};
  }

 private:
  void wait_for(std::vector<int> missing) {
    std::erase(missing, session_.rank());  // Its own control thread is merely slow.
    session_.still_waiting({Collective::Barrier, kSetupCallNumber, Stamp{}, since_, missing});
    check();
  }

  RankSession& session_;
  const std::vector<int>& ranks_;
  const Moment since_ = ControlClock::now();
};

}  // namespace

MeetingKey RankSession::next_meeting(Occasion occasion, uint64_t topic) {
  refuse_if_inherited();
  const ControlLock lock = lock_control();  // A Grow runs beside its parent's own calls.
  return {id(), occasion, topic + ++meeting_counts_[{occasion, topic}]};
}

Gathering RankSession::meet(const std::vector<int>& ranks, std::string purpose, ByteString mine,
                            SharedFd fd) {
  throw_if_failed();
  const MeetingKey key =
      next_meeting(Occasion::Setup, int(ranks.size()) == size() ? 0 : member(rank_).host_key);
  if (ranks.size() == 1) return {0, std::move(mine), std::move(fd)};
  Attendance attendance(*hub_, {path_to_root(roster(), ranks, rank_, key)}, site_.origin(),
                        make_ticket(key, ranks, rank_, member(rank_), std::move(purpose)));
  SetupVigil vigil(*this, ranks);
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
  return meet(everyone, fmt::format("a setup step (gathering {} bytes)", mine.size()),
              {mine.begin(), mine.end()}, nullptr)
      .contributions;
}

std::vector<std::byte> RankSession::all_gather_on_host(std::span<const std::byte> mine) {
  const std::vector<int> ranks = roster().ranks_on_host_of(rank_);
  return meet(ranks, fmt::format("a setup step (gathering {} bytes)", mine.size()),
              {mine.begin(), mine.end()}, nullptr)
      .contributions;
}

Fd RankSession::broadcast_descriptor(int root, int fd) {
  if (!roster().has(root) || !roster().same_host(root, rank_)) {
    fail(ncclInternalError, "rank {}: rank {} is not on this host to share memory", rank_, root);
  }
  const std::vector<int> ranks = roster().ranks_on_host_of(rank_);
  return own_copy_of(meet(ranks, fmt::format("a setup step (sharing the memory of rank {})", root),
                          {}, share_copy_of(root == rank_ ? fd : -1))
                         .fd);
}

}  // namespace tutti
