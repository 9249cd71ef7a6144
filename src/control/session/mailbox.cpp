#include "control/session/mailbox.h"

#include "control/session/rank_session.h"

namespace tutti {
namespace {

// A departure can be known before the last notes are read, since it travels another way.
constexpr double kFarewellAfterSeconds = 0.25;
// A link that closes mostly means that its rank has left, and news of that follows. If none does,
// the connection was broken between two live ranks.
constexpr double kUsualNewsSeconds = 1;
constexpr double kSlowestNewsSeconds = 3;

void fail_notes(Site& site, ncclResult_t code, int culprit, int peer, std::string_view cause) {
  const Roster& roster = site.roster();
  const std::string whose = culprit == peer ? "" : roster.name(culprit) + " ";
  site.raise({code, culprit,
              fmt::format("{}cannot exchange notes with {}: {}", whose, roster.name(peer), cause)});
}

}  // namespace

void Mailbox::post(Site& site, int rank, int peer, const Packet& note) {
  const Card& card = site.roster().card(peer);
  if (!links_.contains(peer))
    listen(site, site.hub().dial(card.endpoint, site.origin()), rank, peer);
  links_.lower_bound(peer)->second->send_packet(note);
  receivers_behind_.insert(peer);
  site.rouse();
  look_around(site, rank);
}

void Mailbox::look_around(Site& site, int rank) {
  HostBlock& block = site.block();
  const auto is_beyond_help = [&](int peer) {
    return block.failed() || block.standing(peer).gone();
  };
  std::erase_if(receivers_behind_, [&](int peer) {
    return is_beyond_help(peer) || !links_.lower_bound(peer)->second->has_unsent_frames();
  });
  std::erase_if(breaches_, [&](const auto& entry) { return is_beyond_help(entry.first); });
  bool may_lose_notes = !receivers_behind_.empty();
  for (const auto& [peer, breach] : breaches_) {
    const double waited = seconds_since(breach.since);
    if (waited < kUsualNewsSeconds) continue;
    may_lose_notes = true;
    site.inquiries().probe(peer);
    if (waited > kSlowestNewsSeconds) fail_notes(site, ncclRemoteError, peer, peer, breach.detail);
  }
  block.slot_of(rank)->has_unsent_notes = may_lose_notes;
  receivers_behind_.empty() && breaches_.empty() ? exit_delay_.release() : exit_delay_.hold();
}

void Mailbox::list_slow_receivers(std::vector<int>& ranks) const {
  ranks.insert(ranks.end(), receivers_behind_.begin(), receivers_behind_.end());
  for (const auto& [peer, breach] : breaches_) ranks.push_back(peer);
}

void Mailbox::accept(Site& site, const std::shared_ptr<Link>& link, const wire::Note& first) {
  listen(site, link, first.to, first.from);
  deliver(site, first);
}

void Mailbox::listen(Site& site, const std::shared_ptr<Link>& link, int rank, int peer) {
  links_.emplace(peer, link);
  link->listen(
      [this, &site, rank, peer](wire::Message& message, const SharedFd& /*fd*/) {
        const auto* note = std::get_if<wire::Note>(&message);
        if (note != nullptr && note->from == peer && note->to == rank) deliver(site, *note);
      },
      [this, &site, rank, peer](const LinkEnd& end) {
        if (end.cause == LinkEnd::Cause::Closed || end.cause == LinkEnd::Cause::Refused) {
          breaches_.emplace(peer, Breach{end.detail});
        } else if (end.cause == LinkEnd::Cause::Local) {
          fail_notes(site, ncclSystemError, rank, peer, end.detail);
        } else {
          fail_notes(site, ncclRemoteError, peer, peer, end.detail);
        }
      });
}

void Mailbox::deliver(Site& site, const wire::Note& note) try {
  if (note.body.empty() || note.body.size() > kMaxNoteBytes) return;
  const ReserveAccess no_reserve(false);  // Hence the copy: the message's own bytes may lie there.
  if (note.is_frame) {
    frames_.push_back({note.from, note.body});
    if (on_frame_) on_frame_();
    return;
  }
  notes_.push_back({note.from, note.body});
  arrived_.notify_one();
} catch (const std::bad_alloc&) {
  fail_notes(site, ncclSystemError, note.to, note.from, "out of host memory");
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
    if ((site.block().standing(rank).wait_status & kLeavesNotesUnsent) != 0) {
      return fail_notes(site, ncclRemoteError, rank, rank,
                        "it left before all of its notes had been sent");
    }
    notes_.push_back({rank, {}});
    frames_.push_back({rank, {}});
    seen_at.reset();
  }
}

std::optional<Note> Mailbox::take(Site& site, ControlLock& lock, std::chrono::milliseconds limit) {
  ++takers_;
  const bool has_note = arrived_.wait_for(lock, limit, [this] { return !notes_.empty(); });
  --takers_;
  if (!has_note) deliver_farewells(site);
  if (notes_.empty()) return std::nullopt;
  Note note = std::move(notes_.front());
  notes_.pop_front();
  return note;
}

std::vector<Note> Mailbox::take_frames(Site& site) {
  takes_frames_ = true;
  deliver_farewells(site);
  return std::exchange(frames_, {});
}

void Mailbox::close() noexcept {
  for (const auto& [peer, link] : links_) link->close();
  links_.clear();
  receivers_behind_.clear();
  exit_delay_.release();
}

void RankSession::post_note(int peer, std::span<const std::byte> body) {
  throw_if_failed();
  const Packet note(
      wire::Note{{id(), member(peer).host_key}, rank_, peer, {body.begin(), body.end()}});
  const ControlLock lock = lock_control();
  seat_->mailbox.post(site_, rank_, peer, note);
}

void RankSession::post_frame(int peer, std::span<const std::byte> header,
                             std::span<const std::byte> payload) {
  wire::Note frame{
      {id(), member(peer).host_key}, rank_, peer, {header.begin(), header.end()}, true};
  frame.body.insert(frame.body.end(), payload.begin(), payload.end());
  const Packet packet(std::move(frame));
  const ControlLock lock = lock_control();
  seat_->mailbox.post(site_, rank_, peer, packet);
}

std::vector<Note> RankSession::take_frames() {
  const ControlLock lock = lock_control();
  return seat_->mailbox.take_frames(site_);
}

void RankSession::watch_frames(const std::function<void()>& on_frame) noexcept {
  if (hub_.inherited()) return;
  const ControlLock lock = lock_control();
  seat_->mailbox.watch_frames(on_frame);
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
