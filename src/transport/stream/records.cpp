#include "transport/stream/records.h"

#include "base/error.h"

namespace tutti {
namespace {

using RecordLength = uint32_t;
constexpr size_t kRecordOverheadBytes = sizeof(RecordLength) + Cipher::kTagBytes;
constexpr size_t kMostRecordBytes = 64 * 1024;
// Shorter parts share a record. Longer ones start their own, and so need no copy at either end.
constexpr size_t kMostGatheredBytes = 4096;

// 0 for one that no sender makes.
size_t length_of_record(const ByteQueue& arrived) noexcept {
  RecordLength length = 0;
  std::memcpy(&length, arrived.bytes().data(), sizeof length);
  return length <= kMostRecordBytes ? length : 0;
}

}  // namespace

void Parts::advance(size_t count) noexcept {
  passed_ += count;
  for (used_ += count; !empty() && used_ == parts_[0].iov_len; used_ = 0) {
    parts_ = parts_.subspan(1);
  }
}

size_t Parts::fill_from(std::span<const std::byte> bytes) noexcept {
  size_t filled = 0;
  while (!empty() && filled < bytes.size()) {
    const size_t count = std::min(front().size(), bytes.size() - filled);
    std::memcpy(front().data(), &bytes[filled], count);
    filled += count;
    advance(count);
  }
  return filled;
}

void seal_record(Cipher& cipher, Parts& plain, SendLog& log) {
  const bool gathers = plain.front().size() <= kMostGatheredBytes;
  size_t length = gathers ? 0 : std::min(plain.front().size(), kMostRecordBytes);
  std::byte* record =
      log.make_room(std::max(length, kMostGatheredBytes) + kRecordOverheadBytes).data();
  std::byte* body = record + sizeof(RecordLength);
  const std::byte* source = gathers ? body : plain.front().data();
  plain.advance(length);
  while (gathers && !plain.empty() && length + plain.front().size() <= kMostGatheredBytes) {
    const auto part = plain.front();
    std::memcpy(body + length, part.data(), part.size());
    length += part.size();
    plain.advance(part.size());
  }
  const auto header = RecordLength(length);
  std::memcpy(record, &header, sizeof header);
  if (!cipher.apply(source, length, body)) throw std::bad_alloc();
  log.commit(length + kRecordOverheadBytes);
}

size_t RecordReader::bytes_missing(const ByteQueue& arrived) const noexcept {
  if (opened_ > 0) return 0;
  const size_t length = arrived.size() < sizeof(RecordLength) ? 1 : length_of_record(arrived);
  const size_t whole = length == 0 ? 0 : length + kRecordOverheadBytes;
  return whole - std::min(whole, arrived.size());
}

bool RecordReader::read(ByteQueue& arrived, Parts& plain) noexcept {
  while (!plain.empty() && bytes_missing(arrived) == 0) {
    if (opened_ == 0) {
      const size_t length = length_of_record(arrived);
      std::byte* body = arrived.bytes().data() + sizeof(RecordLength);
      const bool fits = length <= plain.front().size();
      if (length == 0 || !cipher_->apply(body, length, fits ? plain.front().data() : body)) {
        return false;
      }
      arrived.drop(fits ? length + kRecordOverheadBytes : sizeof(RecordLength));
      if (fits) {
        plain.advance(length);
        continue;
      }
      opened_ = length;
    }
    const size_t taken = plain.fill_from(arrived.bytes().first(opened_));
    opened_ -= taken;
    arrived.drop(opened_ == 0 ? taken + Cipher::kTagBytes : taken);
  }
  return true;
}

}  // namespace tutti
