#include "control/session/mailbox.h"

#include "control/session/rank_session.h"

namespace tutti {
namespace {

// A departure can be known before the last notes are read, since it travels another way.
constexpr double kFarewellAfterSeconds = 0.25;

}  // namespace

void Mailbox::post(Site& site, int rank, int peer, std::span<const std::byte> body) {
  const Card& card = site.roster().card(peer);
  if (!links_.contains(peer)) listen(site, site.hub().dial(card.endpoint, site.origin()), peer);
  links_.lower_bound(peer)->second->send(
      wire::Note{{site.roster().id, card.member.host_key}, rank, peer, {body.begin(), body.end()}});
}

void Mailbox::accept(Site& site, const std::shared_ptr<Link>& link, wire::Note first) {
  listen(site, link, first.from);
  deliver(first.from, std::move(first.body));
}

void Mailbox::listen(Site& site, const std::shared_ptr<Link>& link, int peer) {
  links_.emplace(peer, link);
  link->listen(
      [this, peer](wire::Message& message, const SharedFd& /*fd*/) {
        if (auto* note = std::get_if<wire::Note>(&message)) deliver(peer, std::move(note->body));
      },
      [&site, peer](const LinkEnd& end) {
        // These two mean that the peer has gone, which the site finds out for itself.
        if (end.cause == LinkEnd::Cause::Closed || end.cause == LinkEnd::Cause::Refused) return;
        site.raise({end.cause == LinkEnd::Cause::Local ? ncclSystemError : ncclRemoteError, peer,
                    fmt::format("cannot exchange notes with {}: {}", site.roster().name(peer),
                                end.detail)});
      });
}

void Mailbox::deliver(int peer, ByteString body) {
  if (body.empty() || body.size() > kMaxNoteBytes) return;
  notes_.push_back({peer, std::move(body)});
  arrived_.notify_one();
}

void Mailbox::deliver_farewells(Site& site) {
  if (const uint64_t news = site.block().news(); std::exchange(news_seen_, news) != news) {
    for (const auto& [rank, standing, tally] : site.neighbours().known_departures()) {
      // Any other casualty fails the communicator, which ends the wait with a fuller cause.
      const bool left = !standing.casualty() || standing.presence == Presence::Aborted;
      if (standing.gone() && left) leavers_.emplace(rank, ControlClock::now());
    }
  }
  for (auto& [rank, seen_at] : leavers_) {
    if (!seen_at || seconds_since(*seen_at) < kFarewellAfterSeconds) continue;
    const auto [first, last] = links_.equal_range(rank);
    if (!std::all_of(first, last, [](const auto& entry) { return entry.second->closed(); })) {
      continue;
    }
    notes_.push_back({rank, {}});
    seen_at.reset();
  }
}

std::optional<Note> Mailbox::take(Site& site, ControlLock& lock, std::chrono::milliseconds limit) {
  if (!arrived_.wait_for(lock, limit, [this] { return !notes_.empty(); })) deliver_farewells(site);
  if (notes_.empty()) return std::nullopt;
  Note note = std::move(notes_.front());
  notes_.pop_front();
  return note;
}

void Mailbox::close() noexcept {
  for (const auto& [peer, link] : links_) link->close();
  links_.clear();
}

void RankSession::post_note(int peer, std::span<const std::byte> body) {
  throw_if_failed();
  const ControlLock lock = lock_control();
  seat_->mailbox.post(site_, rank_, peer, body);
}

std::optional<Note> RankSession::take_note(std::chrono::milliseconds limit) {
  do {
    const auto slice = std::min<std::chrono::milliseconds>(limit, kControlTick);
    limit -= slice;
    ControlLock lock = lock_control();
    if (auto note = seat_->mailbox.take(site_, lock, slice)) return note;
    lock.unlock();
    throw_if_failed();
  } while (limit.count() > 0);
  return std::nullopt;
}

}  // namespace tutti
