// Where a list of calls keeps its buffers in each rank's memory, and what that memory holds before
// and after them. An "image" is a rank's memory: buffers, with guard bytes between them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "support/operation.h"

namespace tutti::test {

// In bytes from the start of an image.
struct Region {
  size_t start = 0;
  size_t bytes = 0;
  bool used = false;

  size_t end() const { return start + bytes; }
  bool contains(size_t offset) const { return offset >= start && offset < end(); }
};

// One rank's memory for one call.
struct Site {
  Region whole;  // With the guards. It leaves out an input that belongs to an earlier call.
  Region input;
  Region output;
  size_t scalar = 0;  // PreMulSum's device scalar.
};

class Model {
 public:
  // Each operation names its communicator, and is made predictable for it.
  Model(std::vector<Operation> operations, int world_size);

  const std::vector<Operation>& operations() const { return operations_; }
  const Site& site(size_t index, int rank) const { return sites_[index * world_size_ + rank]; }
  size_t image_bytes() const { return image_bytes_; }
  // It does not depend on the seed, since a graph keeps the value that it captured.
  uint64_t host_scalar(size_t index, int rank) const;

  void fill(int rank, uint64_t seed, std::byte* image) const;
  // Makes one call on the images of all ranks, which follow each other.
  void apply(size_t index, std::byte* images) const;
  // No call reads another's output.
  bool independent() const;

  // Empty where `actual` and `expected` agree on the call's memory.
  std::string describe_difference(size_t index, int rank, const std::byte* actual,
                                  const std::byte* expected) const;

 private:
  Site place(size_t index, int position, size_t& cursor) const;
  void apply_reduction(size_t index, std::byte* images) const;

  std::vector<Operation> operations_;
  int world_size_;
  std::vector<Site> sites_;
  size_t image_bytes_ = 0;
};

}  // namespace tutti::test
