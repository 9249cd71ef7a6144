// How one channel cuts each segment: its share into parts, and each part into slices.
#pragma once

#include <algorithm>

#include "schedule/pattern.h"

namespace tutti::host {

// Which of a call's channels.
struct Channel {
  int index = 0;
  int count = 1;
};

// As few slices as `most` allows, and near-equal ones. After a short last slice, the slot that a
// rank has traded for would mostly lie in its peer's cache, which can double the next call's time.
constexpr size_t even_slice_bytes(size_t bytes, size_t most) noexcept {
  return bytes <= most ? most : std::min(most, part_of(bytes, divide_up(bytes, most), 0).bytes);
}

class Cut {
 public:
  Cut() = default;
  Cut(size_t segment_bytes, Channel channel, int parts, size_t slice_bytes) noexcept
      : share_(part_of(segment_bytes, size_t(channel.count), size_t(channel.index))),
        part_bytes_(part_of(share_.bytes, size_t(parts), 0).bytes),
        slice_bytes_(slice_bytes) {}

  // Of the longest part and slice.
  size_t part_bytes() const noexcept { return part_bytes_; }
  size_t slice_bytes() const noexcept { return std::min(slice_bytes_, part_bytes_); }

  void even_out_slices() noexcept { slice_bytes_ = even_slice_bytes(part_bytes_, slice_bytes_); }

  // Where the slice at `offset` in the part lies in a segment. Past the part's end it is empty.
  ByteRange slice(int part, size_t offset) const noexcept {
    const size_t start = size_t(part) * part_bytes_ + offset;
    if (start >= share_.bytes) return {};
    return {share_.offset + start,
            std::min({slice_bytes_, part_bytes_ - offset, share_.bytes - start})};
  }

 private:
  ByteRange share_;
  size_t part_bytes_ = 0;
  size_t slice_bytes_ = 0;
};

}  // namespace tutti::host
