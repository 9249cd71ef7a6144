#include "support/operation.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/random.h"
#include "support/team.h"

namespace tutti::test {
namespace {

// How many elements go from one rank to another. Some blocks of a v-collective are empty.
size_t count_between(const Operation& operation, int from, int to) {
  const VerbTraits& traits = traits_of(operation.verb);
  if (!traits.ragged) return operation.count;
  const int pair = (traits.output_per_rank ? from : 0) * 1000 + (traits.input_per_rank ? to : 0);
  Random random(operation.count, pair);
  return random.one_in(5) ? 0 : operation.count - random.below(operation.count * 3 / 4 + 1);
}

Blocks arrange(const Operation& operation, int block_count, auto&& count_of_block) {
  constexpr size_t kGap = 3;
  const bool spread = operation.with_offsets && traits_of(operation.verb).ragged && block_count > 1;
  Blocks blocks{std::vector<size_t>(block_count), std::vector<size_t>(block_count)};
  for (int i = 0; i < block_count; ++i) {
    const int block = spread ? block_count - 1 - i : i;
    blocks.counts[block] = count_of_block(block);
    blocks.offsets[block] = blocks.extent;
    blocks.extent += blocks.counts[block] + (spread ? kGap : 0);
  }
  return blocks;
}

}  // namespace

const VerbTraits& traits_of(Verb verb) {
  static constexpr std::array<VerbTraits, 14> kTraits{{
      {.name = "AllReduce", .reduces = true},
      {.name = "Reduce", .reduces = true, .only_root_receives = true},
      {.name = "ReduceScatter", .reduces = true, .input_per_rank = true},
      {.name = "ReduceScatterv", .reduces = true, .input_per_rank = true, .ragged = true},
      {.name = "Broadcast", .only_root_sends = true},
      {.name = "Bcast", .only_root_sends = true},
      {.name = "AllGather", .output_per_rank = true},
      {.name = "AllGatherv", .output_per_rank = true, .ragged = true},
      {.name = "Gather", .output_per_rank = true, .only_root_receives = true},
      {.name = "Scatter", .input_per_rank = true, .only_root_sends = true},
      {.name = "AlltoAll", .input_per_rank = true, .output_per_rank = true},
      {.name = "AlltoAllv", .input_per_rank = true, .output_per_rank = true, .ragged = true},
      {.name = "Send/Recv", .only_root_sends = true},
      {.name = "Barrier"},
  }};
  return kTraits[size_t(verb)];
}

Blocks input_blocks(const Operation& operation, int position, int size) {
  const VerbTraits& traits = traits_of(operation.verb);
  if (operation.verb == Verb::Barrier) return {};
  if (traits.only_root_sends && position != operation.root) return {};
  return arrange(operation, traits.input_per_rank ? size : 1,
                 [&](int to) { return count_between(operation, position, to); });
}

Blocks output_blocks(const Operation& operation, int position, int size) {
  const VerbTraits& traits = traits_of(operation.verb);
  if (operation.verb == Verb::Barrier) return {};
  if (operation.verb == Verb::Transfer && position != operation.peer) return {};
  if (traits.only_root_receives && position != operation.root) return {};
  return arrange(operation, traits.output_per_rank ? size : 1,
                 [&](int from) { return count_between(operation, from, position); });
}

bool runs_in_place(const Operation& operation) {
  const VerbTraits& traits = traits_of(operation.verb);
  const bool has_form = !(traits.input_per_rank && traits.output_per_rank);
  return operation.verb == Verb::Bcast || (operation.in_place && has_form);
}

size_t count_for_bytes(Verb verb, ncclDataType_t type, size_t bytes, int size) {
  const VerbTraits& traits = traits_of(verb);
  const size_t blocks = traits.input_per_rank || traits.output_per_rank ? size : 1;
  return std::max<size_t>(1, bytes / format_of(type).width / blocks);
}

std::string describe(const Operation& operation) {
  constexpr std::array kValues{"",
                               ", any bits",
                               ", every byte",
                               ", special values",
                               ", exact values",
                               ", repeating",
                               ", constant",
                               ", spikes"};
  constexpr std::array kLanes{"", ", first stream", ", second stream", ", null stream"};
  const VerbTraits& traits = traits_of(operation.verb);
  std::string text = fmt::format("{}{}({} x {}", traits.name, operation.with_config ? "Config" : "",
                                 operation.count, format_of(operation.type).name);
  if (traits.reduces) {
    text += fmt::format(", {}{}", name_of(operation.op), kValues[size_t(operation.values)]);
  }
  if (operation.verb == Verb::Transfer) {
    text += fmt::format(", {} to {}", operation.root, operation.peer);
  } else if (traits.only_root_sends || traits.only_root_receives) {
    text += fmt::format(", root {}", operation.root);
  }
  if (runs_in_place(operation)) text += ", in place";
  if (operation.misaligned) text += ", misaligned";
  if (traits.ragged && operation.with_offsets) text += ", offsets";
  if (operation.reads_back != 0) text += ", dependent";
  if (operation.comm != nullptr) text += ", " + operation.comm->describe();
  return text + kLanes[size_t(operation.lane)] + ")";
}

}  // namespace tutti::test
