#include "host/messages/frame_links.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <climits>

#include "base/error.h"

namespace tutti::host {
namespace {

static_assert(sizeof(Frame) <= kLineBytes);

constexpr size_t ring_bytes_for(const Frame& frame) noexcept {
  return kLineBytes + round_up(frame.payload_bytes, kLineBytes);
}

}  // namespace

void Doorbell::wake_sleepers() const noexcept {
  state_.doorbell.fetch_add(1);
  syscall(SYS_futex, &state_.doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Doorbell::sleep(uint32_t rings, std::chrono::nanoseconds limit) const noexcept {
  const timespec timeout = timespec_of(limit);
  syscall(SYS_futex, &state_.doorbell, FUTEX_WAIT, rings, &timeout, nullptr, 0);
}

FrameLinks::FrameLinks(Context& context, Listener& listener)
    : context_(context), listener_(listener), ring_bytes_(context.terms.geometry.frame_ring_bytes) {
  context_.whole.watch_frames([this] {
    has_remote_news_.store(true);
    doorbell().ring();
  });
}

FrameLinks::~FrameLinks() { context_.whole.watch_frames(nullptr); }

size_t FrameLinks::most_payload_bytes(int peer) const noexcept {
  return context_.in_island(peer) < 0 ? kWholeMessageBytes
                                      : std::min(kWholeMessageBytes, ring_bytes_ / 4);
}

void FrameLinks::send(int peer, const Frame& frame, const std::byte* payload) {
  Queued queued{frame, payload};
  if (queued_.contains(peer) || !write(peer, queued)) queued_[peer].push_back(queued);
}

// Leaves in `queued` what has found no room.
bool FrameLinks::write(int peer, Queued& queued) {
  if (const int local = context_.in_island(peer); local < 0) {
    context_.whole.post_frame(peer, std::as_bytes(std::span(&queued.frame, 1)),
                              {queued.payload, queued.frame.payload_bytes});
  } else {
    do {
      Frame piece = queued.frame;
      piece.payload_bytes = std::min(piece.payload_bytes, most_payload_bytes(peer));
      if (!write_piece(local, piece, queued.payload)) return false;
      queued.payload += piece.payload_bytes;
      queued.frame.payload_bytes -= piece.payload_bytes;
    } while (queued.frame.payload_bytes > 0);
  }
  const FrameKind kind = queued.frame.kind;
  if (kind == FrameKind::Whole || kind == FrameKind::Data) listener_.on_written(queued.frame);
  return true;
}

bool FrameLinks::write_piece(int local, const Frame& frame, const std::byte* payload) noexcept {
  FrameQueue& queue = context_.segment.frame_queue(context_.rank, local);
  std::byte* const ring = context_.segment.frame_ring(context_.rank, local);
  const uint64_t written = queue.written.load(std::memory_order_relaxed);
  const size_t offset = written % ring_bytes_;
  const size_t to_end = ring_bytes_ - offset;
  const size_t padding = to_end < ring_bytes_for(frame) ? to_end : 0;
  const uint64_t end = written + padding + ring_bytes_for(frame);
  if (end - queue.read_when_seen > ring_bytes_) {
    // The reader stores its count and then reads the flag, so it rings if this look is too early.
    queue.wants_room.store(true);
    queue.read_when_seen = queue.read.load();
    if (end - queue.read_when_seen > ring_bytes_) return false;
    queue.wants_room.store(false, std::memory_order_relaxed);
  }
  if (const Frame blank; padding != 0) std::memcpy(ring + offset, &blank, sizeof blank);
  std::byte* const place = padding != 0 ? ring : ring + offset;
  std::memcpy(place, &frame, sizeof frame);
  context_.reducer.copy(payload, place + kLineBytes, frame.payload_bytes, false);
  // Pairs with read_ring's acquire: the frame and its payload are written.
  queue.written.store(end, std::memory_order_release);
  Doorbell(context_.segment.state(local)).ring();
  ++pieces_written_;
  // The reader has the next frame's lines from the last lap. Taking them back need not delay it.
  const std::byte* const next = place + ring_bytes_for(frame);
  prefetch_to_write(
      next, std::min({ring_bytes_for(frame), kPrefetchBytes, size_t(ring + ring_bytes_ - next)}));
  return true;
}

bool FrameLinks::has_unread_frames(int local) const noexcept {
  const FrameQueue& queue = context_.segment.frame_queue(local, context_.rank);
  return queue.written.load(std::memory_order_relaxed) !=
         queue.read.load(std::memory_order_relaxed);
}

bool FrameLinks::has_news() const noexcept {
  for (int local = 0; local < context_.ranks; ++local) {
    if (has_unread_frames(local)) return true;
  }
  return has_remote_news_.load(std::memory_order_relaxed);
}

void FrameLinks::read_ring(int local) {
  FrameQueue& queue = context_.segment.frame_queue(local, context_.rank);
  const uint64_t written = queue.written.load(std::memory_order_acquire);
  uint64_t read = queue.read.load(std::memory_order_relaxed);
  const int peer = context_.remote ? context_.remote->island().global(local) : local;
  while (read != written) {
    const size_t offset = read % ring_bytes_;
    const std::byte* const place = context_.segment.frame_ring(local, context_.rank) + offset;
    // The payload's cache misses then overlap that of the frame.
    prefetch_to_read(place, std::min({written - read, ring_bytes_ - offset, kEarlyReadBytes}));
    Frame frame;
    std::memcpy(&frame, place, sizeof frame);
    if (frame.kind == FrameKind::Padding) {
      read += ring_bytes_ - offset;
    } else {
      listener_.on_frame(peer, frame, place + kLineBytes);
      read += ring_bytes_for(frame);
    }
    queue.read.store(read);
    if (queue.wants_room.load()) Doorbell(context_.segment.state(local)).ring();
  }
}

bool FrameLinks::advance() {
  // First, so that the rings are read after the news of any departure.
  std::vector<Note> notes;
  if (has_remote_news_.load() && has_remote_news_.exchange(false)) {
    notes = context_.whole.take_frames();
  }
  bool moved = !notes.empty();
  for (int local = 0; local < context_.ranks; ++local) {
    if (!has_unread_frames(local)) continue;
    read_ring(local);
    moved = true;
  }
  for (const Note& note : notes) {
    if (note.body.empty()) {
      queued_.erase(note.from);
      listener_.on_departure(note.from);
      continue;
    }
    Frame frame;
    std::memcpy(&frame, note.body.data(), std::min(sizeof frame, note.body.size()));
    if (note.body.size() < sizeof frame || note.body.size() - sizeof frame != frame.payload_bytes) {
      fail(ncclInternalError, "rank {} sent a broken frame of a message", note.from);
    }
    listener_.on_frame(note.from, frame, note.body.data() + sizeof frame);
  }

  const uint64_t pieces_before = pieces_written_;
  for (auto at = queued_.begin(); at != queued_.end();) {
    auto& [peer, frames] = *at;
    while (!frames.empty() && write(peer, frames.front())) frames.pop_front();
    at = frames.empty() ? queued_.erase(at) : std::next(at);
  }
  return moved || pieces_written_ != pieces_before;
}

}  // namespace tutti::host
