#include "host/links/line_links.h"

namespace tutti::host {
namespace {

using SharedWord = std::atomic<uint64_t>;

constexpr uint64_t kLlFlag = uint64_t{1} << 32;
constexpr size_t kWordsPerLine = 128 / sizeof(uint64_t);
constexpr size_t kLineDataBytes = (kWordsPerLine - 1) * sizeof(uint64_t);

// An LL word is whole by itself. Its release orders the sender's read of its input before the
// network's write of the result to the same place.
void pack_words(const std::byte* data, size_t bytes, SharedWord* word) noexcept {
  for (size_t at = 0; at < bytes; at += sizeof(uint32_t), ++word) {
    uint32_t value = 0;
    std::memcpy(&value, data + at, sizeof value);
    word->store(kLlFlag | value, std::memory_order_release);
  }
}

// Both of these go on from `at`, and return how far they got.
size_t unpack_words(SharedWord* words, size_t at, size_t bytes, std::byte* data) noexcept {
  for (; at < bytes; at += sizeof(uint32_t)) {
    SharedWord& word = words[at / sizeof(uint32_t)];
    const uint64_t flagged = word.load(std::memory_order_acquire);
    if (flagged == 0) break;
    const auto value = uint32_t(flagged);
    std::memcpy(data + at, &value, sizeof value);
    word.store(0, std::memory_order_relaxed);
  }
  return at;
}

void pack_lines(const std::byte* data, size_t bytes, SharedWord* line) noexcept {
  for (size_t at = 0; at < bytes; at += kLineDataBytes, line += kWordsPerLine) {
    std::memcpy(static_cast<void*>(line), data + at, kLineDataBytes);
    // Pairs with unpack_lines' acquire: the rest of the line is written.
    line[kWordsPerLine - 1].store(1, std::memory_order_release);
  }
}

size_t unpack_lines(SharedWord* words, size_t at, size_t bytes, std::byte* data) noexcept {
  for (; at < bytes; at += kLineDataBytes) {
    SharedWord* const line = words + at / kLineDataBytes * kWordsPerLine;
    if (line[kWordsPerLine - 1].load(std::memory_order_acquire) == 0) break;
    std::memcpy(data + at, static_cast<const void*>(line), kLineDataBytes);
    std::memset(static_cast<void*>(line), 0, kWordsPerLine * sizeof(uint64_t));
  }
  return at;
}

}  // namespace

LineLinks::LineLinks(Context& context, int channel)
    : context_(context), queues_(queues_of_channel(channel)), peers_(size_t(context.ranks)) {}

size_t LineLinks::capacity(Protocol protocol, size_t slot_bytes) noexcept {
  return protocol == Protocol::LL ? slot_bytes / 2 : slot_bytes / 128 * kLineDataBytes;
}

void LineLinks::use(Protocol protocol, SlotArea area) {
  protocol_ = protocol;
  area_ = area;
  capacity_ = capacity(protocol, area.slot_bytes);
  plain_.resize(std::max(plain_.size(), (size_t(context_.ranks) + 1) * capacity_));
}

SharedWord* LineLinks::words(int from, int to, uint64_t message) const noexcept {
  const size_t index = size_t(to) * kQueueDepth + message % kQueueDepth;
  return reinterpret_cast<SharedWord*>(context_.segment.slot(area_, from, index));
}

bool LineLinks::has_room(int peer) noexcept {
  Peer& link = peers_[size_t(peer)];
  if (link.sent - link.known_released == kQueueDepth) {
    // Pairs with release(): the peer has cleared these messages.
    link.known_released = context_.segment.queue(queues_, context_.rank, peer)
                              .lines_released.load(std::memory_order_acquire);
  }
  return link.sent - link.known_released < kQueueDepth;
}

void LineLinks::send(std::span<const int> receivers, size_t bytes) noexcept {
  const auto pack = protocol_ == Protocol::LL ? pack_words : pack_lines;
  for (const int peer : receivers) {
    pack(next_slot(), bytes, words(context_.rank, peer, peers_[size_t(peer)].sent++));
    context_.bells.owe(peer);
  }
}

const std::byte* LineLinks::peek(int peer, size_t bytes) noexcept {
  Peer& link = peers_[size_t(peer)];
  const auto unpack = protocol_ == Protocol::LL ? unpack_words : unpack_lines;
  link.unpacked_bytes =
      unpack(words(peer, context_.rank, link.received), link.unpacked_bytes, bytes, plain(peer));
  return link.unpacked_bytes >= bytes ? plain(peer) : nullptr;
}

void LineLinks::release(int peer) noexcept {
  Peer& link = peers_[size_t(peer)];
  link.unpacked_bytes = 0;
  context_.segment.queue(queues_, peer, context_.rank)
      .lines_released.store(++link.received, std::memory_order_release);
  context_.bells.owe(peer);
}

}  // namespace tutti::host
