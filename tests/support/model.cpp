#include "support/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "support/board.h"
#include "support/team.h"
#include "support/values.h"

namespace tutti::test {
namespace {

// As a float of any width this is finite, so it cannot pass for a failed call's NaN.
constexpr int kGuardByte = 0xa5;
constexpr size_t kBoundary = 256;

// Takes `bytes` that start `skew` past a boundary, with guards on both sides.
size_t take(size_t& cursor, size_t bytes, size_t skew) {
  const size_t start = cursor + kBoundary + skew;
  cursor = (start + bytes) / kBoundary * kBoundary + 2 * kBoundary;
  return start;
}

std::string describe_element(ncclDataType_t type, const std::byte* element) {
  const uint64_t bits = load_element(type, element, 0);
  if (!format_of(type).is_float()) return fmt::format("{:#x}", bits);
  return fmt::format("{:#x} ({})", bits, value_of(type, bits));
}

std::string describe_wrong_elements(ncclDataType_t type, const Region& region,
                                    const std::byte* actual, const std::byte* expected) {
  const size_t width = format_of(type).width;
  size_t wrong = 0;
  size_t first = 0;
  size_t last = 0;
  for (size_t offset = region.start; offset < region.end(); offset += width) {
    if (std::memcmp(actual + offset, expected + offset, width) == 0) continue;
    if (wrong++ == 0) first = offset;
    last = offset;
  }
  return fmt::format("[{}] is {}, expected {}; {} of {} differ, the last at [{}]",
                     (first - region.start) / width, describe_element(type, actual + first),
                     describe_element(type, expected + first), wrong, region.bytes / width,
                     (last - region.start) / width);
}

}  // namespace

Model::Model(std::vector<Operation> operations, int world_size)
    : operations_(std::move(operations)),
      world_size_(world_size),
      sites_(operations_.size() * world_size) {
  for (Operation& operation : operations_) operation = operation.comm->made_predictable(operation);
  std::vector<size_t> cursors(world_size);
  for (size_t index = 0; index < operations_.size(); ++index) {
    const std::vector<int>& members = operations_[index].comm->members();
    for (size_t position = 0; position < members.size(); ++position) {
      const int rank = members[position];
      sites_[index * world_size + rank] = place(index, int(position), cursors[rank]);
    }
  }
  image_bytes_ = std::max(kBoundary, *std::max_element(cursors.begin(), cursors.end()));
}

Site Model::place(size_t index, int position, size_t& cursor) const {
  const Operation& operation = operations_[index];
  const VerbTraits& traits = traits_of(operation.verb);
  const size_t width = format_of(operation.type).width;
  const Blocks inputs = input_blocks(operation, position, operation.comm->size());
  const Blocks outputs = output_blocks(operation, position, operation.comm->size());
  const auto skew = [&](size_t step) {
    return operation.misaligned ? (1 + (index + (position + 1) * step) % 15) * width : 0;
  };

  Site site{.whole = {.start = cursor},
            .input = {0, inputs.extent * width, !inputs.counts.empty()},
            .output = {0, outputs.extent * width, !outputs.counts.empty()}};
  if (operation.op == Operator::PreMulDevice) site.scalar = take(cursor, width, 0);
  const bool overlaid = runs_in_place(operation) && site.input.used && site.output.used;
  if (overlaid && traits.output_per_rank) {
    site.output.start = take(cursor, site.output.bytes, skew(7));
    site.input.start = site.output.start + outputs.offsets[position] * width;
  } else {
    if (site.input.used && operation.reads_back != 0) {
      const int rank = operation.comm->members()[position];
      const Region& earlier = this->site(index - operation.reads_back, rank).output;
      if (earlier.bytes < site.input.bytes) halt(describe(operation) + " reads too much");
      site.input.start = earlier.start;
    } else if (site.input.used) {
      site.input.start = take(cursor, site.input.bytes, skew(4));
    }
    if (overlaid) {
      const size_t own_block = inputs.offsets[traits.input_per_rank ? position : 0];
      site.output.start = site.input.start + own_block * width;
    } else if (site.output.used) {
      site.output.start = take(cursor, site.output.bytes, skew(7));
    }
  }
  site.whole.bytes = cursor - site.whole.start;
  return site;
}

uint64_t Model::host_scalar(size_t index, int rank) const {
  return pick_scalar(operations_[index], Random(index, rank));
}

void Model::fill(int rank, uint64_t seed, std::byte* image) const {
  for (size_t index = 0; index < operations_.size(); ++index) {
    const Operation& operation = operations_[index];
    const Site& own = site(index, rank);
    if (own.whole.bytes == 0) continue;
    std::memset(image + own.whole.start, kGuardByte, own.whole.bytes);
    Random random(Random(seed, index).next(), rank);
    if (operation.op == Operator::PreMulDevice) {
      store_element(operation.type, image + own.scalar, 0,
                    pick_scalar(operation, Random(random.next())));
    }
    if (!own.input.used || !own.whole.contains(own.input.start)) continue;
    fill_input(operation, operation.comm->position_of(rank), random, image + own.input.start,
               own.input.bytes / format_of(operation.type).width);
  }
}

void Model::apply(size_t index, std::byte* images) const {
  const Operation& operation = operations_[index];
  const VerbTraits& traits = traits_of(operation.verb);
  if (traits.reduces) return apply_reduction(index, images);
  const std::vector<int>& members = operation.comm->members();
  const int size = operation.comm->size();
  const size_t width = format_of(operation.type).width;

  std::vector<Blocks> outputs(size);
  for (int to = 0; to < size; ++to) outputs[to] = output_blocks(operation, to, size);
  for (int from = 0; from < size; ++from) {
    const Blocks inputs = input_blocks(operation, from, size);
    for (int to = 0; to < size; ++to) {
      if (inputs.counts.empty() || outputs[to].counts.empty()) continue;
      const int source = traits.input_per_rank ? to : 0;
      const int target = traits.output_per_rank ? from : 0;
      std::memmove(images + members[to] * image_bytes_ + site(index, members[to]).output.start +
                       outputs[to].offsets[target] * width,
                   images + members[from] * image_bytes_ + site(index, members[from]).input.start +
                       inputs.offsets[source] * width,
                   inputs.counts[source] * width);
    }
  }
}

void Model::apply_reduction(size_t index, std::byte* images) const {
  const Operation& operation = operations_[index];
  const bool scatters = traits_of(operation.verb).input_per_rank;
  const std::vector<int>& members = operation.comm->members();
  const Blocks inputs = input_blocks(operation, 0, operation.comm->size());  // Alike on all ranks.

  const std::byte* result = nullptr;
  for (size_t to = 0; to < members.size(); ++to) {
    const Region& region = site(index, members[to]).output;
    if (!region.used) continue;
    std::byte* output = images + members[to] * image_bytes_ + region.start;
    if (result != nullptr && !scatters) {
      std::memcpy(output, result, region.bytes);
      continue;
    }
    const size_t block = scatters ? to : 0;
    std::vector<Contribution> contributions;
    for (int position = 0; position < operation.comm->size(); ++position) {
      const int rank = members[position];
      const std::byte* image = images + rank * image_bytes_;
      const Site& from = site(index, rank);
      contributions.push_back(
          {image + from.input.start + inputs.offsets[block] * format_of(operation.type).width,
           operation.op == Operator::PreMulDevice
               ? load_element(operation.type, image + from.scalar, 0)
               : host_scalar(index, rank),
           operation.comm->first_on_host_of(position)});
    }
    reduce_serially(operation.type, operation.op, contributions, inputs.counts[block], output);
    result = output;
  }
}

bool Model::independent() const {
  return std::all_of(operations_.begin(), operations_.end(),
                     [](const Operation& operation) { return operation.reads_back == 0; });
}

std::string Model::describe_difference(size_t index, int rank, const std::byte* actual,
                                       const std::byte* expected) const {
  const Site& own = site(index, rank);
  const size_t start = own.whole.start;
  if (std::memcmp(actual + start, expected + start, own.whole.bytes) == 0) return "";
  const size_t offset =
      std::mismatch(actual + start, actual + own.whole.end(), expected + start).first - actual;

  const ncclDataType_t type = operations_[index].type;
  if (own.output.contains(offset)) {
    return "output" + describe_wrong_elements(type, own.output, actual, expected);
  }
  if (own.input.contains(offset)) {
    return "input" + describe_wrong_elements(type, own.input, actual, expected);
  }
  const Region& nearest = own.output.used ? own.output : own.input;
  return fmt::format("guard byte became {:#x}, at offset {} from the {} of {} bytes",
                     int(actual[offset]), ptrdiff_t(offset - nearest.start),
                     own.output.used ? "output" : "input", nearest.bytes);
}

}  // namespace tutti::test
