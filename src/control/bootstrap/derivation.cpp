// RankSession's Split, Shrink and Grow. Each meets in a tree of the ranks that take part, and asks
// nothing of the parent but its roster, so a fault in the parent is no obstacle.
#include <numeric>

#include "control/bootstrap/founding.h"
#include "control/process/meeting_tree.h"

namespace tutti {
namespace {

std::vector<int> all_ranks_of(const RankSession& session) {
  std::vector<int> ranks(size_t(session.size()), 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Convocation convene_within(const RankSession& parent, const char* purpose, const MeetingKey& key,
                           std::vector<int> ranks, const Settings& settings,
                           const Cancellation& cancellation) {
  const Roster& roster = parent.roster();
  const bool many_hosts = std::any_of(
      ranks.begin(), ranks.end(), [&](int rank) { return !roster.same_host(rank, parent.rank()); });
  return {
      .purpose = purpose,
      .key = key,
      .venue = {path_to_root(roster, ranks, parent.rank(), key)},
      .ranks = std::move(ranks),
      .rank = parent.rank(),
      .card = parent.roster().card(parent.rank()),
      .parent = &parent,
      .settings = settings,
      .cancellation = cancellation,
      .listens_early = many_hosts,
      .link_measurement = parent.link_measurement(),
  };
}

template <typename T>
std::vector<T> gather_values(const Convocation& convocation, const T& mine) {
  const auto bytes = std::as_bytes(std::span(&mine, 1));
  const ByteString gathered = gather_at(convocation, {bytes.begin(), bytes.end()});
  std::vector<T> values(convocation.ranks.size());
  if (gathered.size() != values.size() * sizeof(T)) {
    fail(ncclInternalError, "the ranks' arguments to {} are malformed", convocation.purpose);
  }
  std::memcpy(values.data(), gathered.data(), gathered.size());
  return values;
}

ncclUniqueId agree_on_id(const Convocation& convocation, const ncclUniqueId* id) {
  struct Offer {
    ncclUniqueId id;
    char present;
  };
  const std::vector<Offer> offers =
      gather_values(convocation, id != nullptr ? Offer{*id, 1} : Offer{});
  const Offer* chosen = nullptr;
  for (const Offer& offer : offers) {
    if (offer.present == 0) continue;
    if (chosen == nullptr) chosen = &offer;
    if (std::memcmp(&chosen->id, &offer.id, sizeof offer.id) != 0) {
      fail(ncclInvalidUsage, "ranks {} and {} passed different unique ids to Grow",
           chosen - offers.data(), &offer - offers.data());
    }
  }
  if (chosen == nullptr) {
    fail(ncclInvalidUsage, "no rank passed a unique id to Grow; the rank that made it must");
  }
  return chosen->id;
}

}  // namespace

std::unique_ptr<Membership> RankSession::split(int color, int key, const Settings& settings,
                                               const Cancellation& cancellation) {
  struct Wish {
    int color;
    int key;
  };
  const ReserveAccess reserve;
  const MeetingKey plenary = next_meeting(Occasion::Split);
  const std::string title = fmt::format("Split {}", plenary.number);
  const auto convene = [&](const MeetingKey& meeting, const std::vector<int>& ranks) {
    Convocation convocation =
        convene_within(*this, "Split", meeting, ranks, settings, cancellation);
    convocation.excuse_mark = fmt::format(" during {}: ", title);
    return convocation;
  };
  try {
    return with_errors_only([&]() -> std::unique_ptr<Membership> {
      std::vector<int> ranks = all_ranks_of(*this);
      const std::vector<Wish> wishes = gather_values(convene(plenary, ranks), Wish{color, key});
      if (color == NCCL_SPLIT_NOCOLOR) return nullptr;

      std::erase_if(ranks, [&](int each) { return wishes[size_t(each)].color != color; });
      std::stable_sort(ranks.begin(), ranks.end(),
                       [&](int a, int b) { return wishes[size_t(a)].key < wishes[size_t(b)].key; });
      const MeetingKey part{id(), Occasion::SplitPart, plenary.number << 32 | uint32_t(color)};
      return found_communicator(convene(part, ranks));
    });
  } catch (const Error& error) {
    // Ranks that come late then learn the cause, and do not blame those who have left because of
    // it. So do those that wait for a rank which has no means to reach them.
    const bool is_own = dynamic_cast<const FaultError*>(&error) == nullptr;
    const ControlLock lock = lock_control();
    if (error.code() == (is_own ? ncclSystemError : ncclRemoteError) && !site().blame_the_dead()) {
      site().raise(fault_for_peers(error, rank_, member(rank_), title));
    }
    throw;
  }
}

std::unique_ptr<Membership> RankSession::shrink(std::span<const int> excluded,
                                                const Settings& settings,
                                                const Cancellation& cancellation) {
  std::vector<int> ranks = all_ranks_of(*this);
  for (const int each : excluded) {
    if (!roster().has(each) || each == rank_) {
      fail(ncclInvalidArgument, "rank {}: cannot exclude rank {}; name other ranks from 0 to {}",
           rank_, each, size() - 1);
    }
    ranks[size_t(each)] = -1;
  }
  std::erase(ranks, -1);
  // Different sets of ranks may shrink one parent, in turn or at once.
  const MeetingKey key =
      next_meeting(Occasion::Shrink, hash_bytes(std::as_bytes(std::span(ranks))));
  try {
    return found_communicator(
        convene_within(*this, "Shrink", key, std::move(ranks), settings, cancellation));
  } catch (const FaultError&) {
    ++failed_shrinks_;
    throw;
  }
}

std::unique_ptr<Membership> RankSession::grow(const ncclUniqueId* id, int new_size,
                                              const Settings& settings,
                                              const Cancellation& cancellation) {
  ncclUniqueId chosen;
  try {
    chosen = agree_on_id(convene_within(*this, "Grow", next_meeting(Occasion::Grow),
                                        all_ranks_of(*this), settings, cancellation),
                         id);
  } catch (const Error& error) {
    if (id != nullptr) decline_invitation(*id, rank_, new_size, settings, error, "Grow");
    throw;
  }
  const wire::Invitation invitation = wire::parse_unique_id(chosen);
  return accept_invitation({&invitation, 1}, rank_, new_size, settings, cancellation, this);
}

}  // namespace tutti
