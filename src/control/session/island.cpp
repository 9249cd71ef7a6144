#include "control/island.h"

#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "base/memory_reserve.h"
#include "control/messages/identity.h"
#include "control/rpc/link.h"

namespace tutti {

Layout islands_of(Session& session, const Settings& settings, bool is_device) {
  const bool all_alone = settings.shm_disable && (!is_device || settings.p2p_disable);
  std::unordered_map<uint64_t, int> numbers;
  Layout layout;
  for (int rank = 0; rank < session.size(); ++rank) {
    const uint64_t key = session.member(rank).host_key;
    layout.host_of_rank.push_back(numbers.try_emplace(key, int(numbers.size())).first->second);
  }
  if (all_alone) {
    layout.real_host_of_rank = layout.host_of_rank;
    std::iota(layout.host_of_rank.begin(), layout.host_of_rank.end(), 0);
  }
  if ((all_alone ? layout.host_of_rank.size() : numbers.size()) > 1) session.compare_journals();
  return layout;
}

Island::Island(Session& whole, const Layout& layout)
    : whole_(whole), locals_(size_t(whole.size()), -1) {
  const int own = layout.host_of_rank[size_t(whole.rank())];
  for (int rank = 0; rank < whole.size(); ++rank) {
    if (layout.host_of_rank[size_t(rank)] != own) continue;
    locals_[size_t(rank)] = int(ranks_.size());
    ranks_.push_back(rank);
  }
  rank_ = local(whole.rank());
  id_ = is_whole() ? whole.id() : hash_bytes(std::as_bytes(std::span(&own, 1)), whole.id());
  relay_.island = this;
}

Island::~Island() {
  if (relay_.observer != nullptr) whole_.set_observer(nullptr);
}

std::vector<std::byte> Island::all_gather_bytes(std::span<const std::byte> mine) {
  if (is_whole()) return whole_.all_gather_bytes(mine);
  if (size() > 1) return whole_.all_gather_on_host(mine);
  throw_if_failed();
  return {mine.begin(), mine.end()};
}

Fd Island::broadcast_descriptor(int root, int fd) {
  if (size() > 1) return whole_.broadcast_descriptor(global(root), fd);
  throw_if_failed();
  return own_copy_of(share_copy_of(fd));
}

std::optional<uint64_t> Island::request(int peer, std::span<const std::byte> message, int fd) {
  return whole_.request(global(peer), message, fd);
}

uint64_t Island::Relay::on_request(int from, std::span<const std::byte> message, Fd fd) {
  if (from < 0 || from >= island->whole().size() || island->local(from) < 0) {
    fail(ncclInternalError, "a request from rank {}, which shares no memory with this one", from);
  }
  return observer->on_request(island->local(from), message, std::move(fd));
}

void Island::set_observer(SessionObserver* observer) noexcept {
  whole_.set_observer(nullptr);
  relay_.observer = observer;
  if (observer != nullptr) whole_.set_observer(&relay_);
}

void Island::raise(const Fault& fault) noexcept {
  if (is_whole() || fault.culprit < 0 || fault.culprit >= size()) return whole_.raise(fault);
  const ReserveAccess reserve;
  whole_.raise(Fault{fault.code, global(fault.culprit), fault.message});
}

void Island::raise(const Mismatch& mismatch) noexcept {
  Mismatch renumbered = mismatch;
  renumbered.rank = global(mismatch.rank);
  renumbered.other_rank = global(mismatch.other_rank);
  whole_.raise(renumbered);
}

void Island::record_call(Collective kind, Stamp stamp, int peer) noexcept {
  whole_.record_call(kind, stamp, is_point_to_point(kind) ? global(peer) : peer);
}

void Island::still_waiting(const Wait& wait) noexcept {
  if (is_whole()) return whole_.still_waiting(wait);
  const ReserveAccess reserve;
  std::vector<int> absent;
  for (const int rank : wait.absent_ranks) {
    if (rank >= 0 && rank < size()) absent.push_back(global(rank));
  }
  Wait renumbered = wait;
  renumbered.absent_ranks = absent;
  whole_.still_waiting(renumbered);
}

}  // namespace tutti
