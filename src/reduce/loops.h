// The loops, written once. One file per instruction set includes this.
#pragma once

#include "reduce/formats.h"
#include "reduce/job.h"

namespace tutti::reduce {
namespace {

constexpr size_t kLineBytes = 64;
// How far the loops ask ahead, over all sources. The processor's own prefetcher starts anew on each
// page, and is too timid for lines that are in another core's cache.
constexpr size_t kLeadBytes = 2048;

// As fmin and fmax, with -0 below +0. With kNanWins, as fminimum and fmaximum.
template <typename Format, bool kMax, bool kNanWins = false, typename Lanes>
[[gnu::always_inline]] inline Lanes extreme(Lanes a, Lanes b) {
  const Lanes better = (kMax ? a > b : a < b) ? a : b;
  if constexpr (Format::kIsFloat) {
    using Bits = typename Format::Bits;
    const auto tie = as<Lanes>(kMax ? as<Bits>(a) & as<Bits>(b) : as<Bits>(a) | as<Bits>(b));
    const Lanes number = a == b ? tie : better;
    return Format::is_nan(kNanWins ? a : b) ? a : number;
  }
  return better;
}

template <typename Format, ReduceOp kOp, typename Lanes>
[[gnu::always_inline]] inline Lanes apply(Lanes a, Lanes b) {
  using Wrapping = typename Format::Wrapping;
  if constexpr (kOp == ReduceOp::Sum || kOp == ReduceOp::Avg) {
    return as<Lanes>(as<Wrapping>(a) + as<Wrapping>(b));
  }
  if constexpr (kOp == ReduceOp::Prod) return as<Lanes>(as<Wrapping>(a) * as<Wrapping>(b));
  if constexpr (kOp == ReduceOp::Max) return extreme<Format, true>(a, b);
  if constexpr (kOp == ReduceOp::Min) return extreme<Format, false>(a, b);
  if constexpr (kOp == ReduceOp::Maximum) return extreme<Format, true, true>(a, b);
  if constexpr (kOp == ReduceOp::Minimum) return extreme<Format, false, true>(a, b);
  if constexpr (kOp == ReduceOp::BitAnd) return a & b;
  if constexpr (kOp == ReduceOp::BitOr) return a | b;
  if constexpr (kOp == ReduceOp::BitXor) return a ^ b;
}

template <typename Format>
[[gnu::always_inline]] inline void widen_from(const std::byte* from, typename Format::Lanes* wide) {
  if constexpr (requires { Format::widen_at(from, wide); }) {
    Format::widen_at(from, wide);
  } else {
    Format::widen(load(from), wide);
  }
}

template <typename Format, ReduceOp kOp, int kCount>
[[gnu::always_inline]] inline void weigh(const Job& job, size_t source,
                                         typename Format::Lanes (&wide)[kCount]) {
  if constexpr (kOp == ReduceOp::Avg && Format::kIsFloat) {
    const float weight = job.weights[source];
#pragma GCC unroll 4
    for (auto& part : wide) part = Format::multiply(part, weight);
  }
}

// Reduces kCount vectors. `fetch(source, i, wide)` loads and widens one.
template <typename Format, ReduceOp kOp, int kCount, typename Fetch>
[[gnu::always_inline]] inline void reduce_vectors(const Job& job, Fetch fetch, Words* results) {
  constexpr int kParts = Format::kParts;
  typename Format::Lanes total[kCount * kParts];
  const std::byte* source = job.sources[0];
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) fetch(source, i, total + i * kParts);
  weigh<Format, kOp>(job, 0, total);

  for (size_t next = 1; next < job.source_count; ++next) {
    source = job.sources[next];
    typename Format::Lanes wide[kCount * kParts];
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) fetch(source, i, wide + i * kParts);
    weigh<Format, kOp>(job, next, wide);
#pragma GCC unroll 4
    for (int i = 0; i < kCount * kParts; ++i) total[i] = apply<Format, kOp>(total[i], wide[i]);
  }
  if (kOp == ReduceOp::Avg && job.divisor != 1) {
#pragma GCC unroll 4
    for (auto& part : total) part = Format::divide(part, job.divisor);
  }
  if constexpr (Format::kIsFloat) {
    // Looking for NaNs in a whole block costs a third of replacing them in each vector.
    if (kCount * kParts != 4 || __builtin_expect(has_nan(total), 0)) {
#pragma GCC unroll 4
      for (auto& part : total) part = Format::with_one_nan(part);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) results[i] = Format::narrow(total + i * kParts);
}

template <typename Format, ReduceOp kOp>
[[gnu::noinline]] void reduce_edge(const Job& job, size_t begin, size_t end) {
  for (size_t at = begin; at < end; at += kVectorBytes) {
    const size_t bytes = end - at < kVectorBytes ? end - at : kVectorBytes;
    Words result;
    const auto fetch = [=](const std::byte* source, int, typename Format::Lanes* wide) {
      Format::widen(load_first(source + at, bytes), wide);
    };
    reduce_vectors<Format, kOp, 1>(job, fetch, &result);
    for (size_t t = 0; t < job.target_count; ++t) store_first(job.targets[t] + at, result, bytes);
  }
}

// Covers whole blocks from `begin`, and returns where it stopped. The job is a copy so that the
// compiler knows that no store changes it.
template <typename Format, ReduceOp kOp>
[[gnu::always_inline]] inline size_t reduce_blocks(const Job job, size_t begin, bool bypass) {
  constexpr int kCount = 4 / Format::kParts;
  const size_t lead = kLeadBytes / job.source_count;
  std::byte* const first_target = job.targets[0];
  size_t at = begin;
  for (; at + kCount * kVectorBytes <= job.bytes; at += kCount * kVectorBytes) {
    Words results[kCount];
    // What lies past the end may be a line that a peer is writing.
    const size_t ahead = at + lead + kCount * kVectorBytes <= job.bytes ? lead : 0;
    const auto fetch = [=](const std::byte* source, int i, typename Format::Lanes* wide) {
      const std::byte* const from = source + at + i * kVectorBytes;
      if (i * kVectorBytes % kLineBytes == 0) __builtin_prefetch(from + ahead);
      widen_from<Format>(from, wide);
    };
    reduce_vectors<Format, kOp, kCount>(job, fetch, results);
    std::byte* target = first_target + at;
    if (bypass) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) store_past_cache(target + i * kVectorBytes, results[i]);
    } else {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) store(target + i * kVectorBytes, results[i]);
    }
    for (size_t t = 1; t < job.target_count; ++t) {
      target = job.targets[t] + at;
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) store(target + i * kVectorBytes, results[i]);
    }
  }
  if (bypass) finish_stores_past_cache();
  return at;
}

// Widening leaves a 16-bit sum no cycles to spare for a loop over its sources, so that of two ranks
// gets a copy in which their number is constant.
template <typename Format, ReduceOp kOp>
[[gnu::always_inline]] inline size_t reduce_middle(const Job& job, size_t begin, bool bypass) {
  if constexpr (Format::kWidth == 2 && kOp == ReduceOp::Sum) {
    if (job.source_count == 2) {
      const std::byte* const sources[2] = {job.sources[0], job.sources[1]};
      if (job.target_count == 1 && !bypass) {
        return reduce_blocks<Format, kOp>({sources, 2, job.targets, 1, job.bytes}, begin, false);
      }
      return reduce_blocks<Format, kOp>({sources, 2, job.targets, job.target_count, job.bytes},
                                        begin, bypass);
    }
  }
  return reduce_blocks<Format, kOp>(job, begin, bypass);
}

template <typename Format, ReduceOp kOp>
void loop(const Job& job) noexcept {
  constexpr size_t kWorthAligningBytes = 2048;
  if (job.bytes < 4 * kVectorBytes) return reduce_edge<Format, kOp>(job, 0, job.bytes);

  const size_t to_line = -reinterpret_cast<uintptr_t>(job.targets[0]) % kLineBytes;
  const bool aligns = job.bytes >= kWorthAligningBytes && to_line % Format::kWidth == 0;
  const size_t begin = aligns ? to_line : 0;
  if (begin != 0) reduce_edge<Format, kOp>(job, 0, begin);
  const size_t end = reduce_middle<Format, kOp>(job, begin, aligns && job.bypass_cache);
  if (end != job.bytes) reduce_edge<Format, kOp>(job, end, job.bytes);
}

inline void relay_loop(const Relay& job) noexcept {
  const auto [slot, target, source, bytes, bypass] = job;
  const auto relay_edge = [&job](size_t at, size_t count) {
    __builtin_memcpy(job.target + at, job.slot + at, count);
    __builtin_memcpy(job.slot + at, job.source + at, count);
  };
  const size_t to_line = -reinterpret_cast<uintptr_t>(target) % kLineBytes;
  size_t at = to_line < bytes ? to_line : bytes;
  relay_edge(0, at);
  for (; at + kLineBytes <= bytes; at += kLineBytes) {
    __builtin_prefetch(slot + (at + kLeadBytes / 2 < bytes ? at + kLeadBytes / 2 : at));
#pragma GCC unroll 4
    for (size_t in_line = 0; in_line < kLineBytes; in_line += kVectorBytes) {
      const Words arrived = load(slot + at + in_line);
      if (bypass) {
        store_past_cache(target + at + in_line, arrived);
      } else {
        store(target + at + in_line, arrived);
      }
    }
#pragma GCC unroll 4
    for (size_t in_line = 0; in_line < kLineBytes; in_line += kVectorBytes) {
      store(slot + at + in_line, load(source + at + in_line));
    }
  }
  if (bypass) finish_stores_past_cache();
  relay_edge(at, bytes - at);
}

template <typename Format>
Loop loop_of(ReduceOp op) {
  using Bytes = IntegerFormat<uint8_t>;
  switch (op) {
    case ReduceOp::Prod:
      return loop<Format, ReduceOp::Prod>;
    case ReduceOp::Max:
      return loop<Format, ReduceOp::Max>;
    case ReduceOp::Min:
      return loop<Format, ReduceOp::Min>;
    case ReduceOp::Maximum:
      return loop<Format, (Format::kIsFloat ? ReduceOp::Maximum : ReduceOp::Max)>;
    case ReduceOp::Minimum:
      return loop<Format, (Format::kIsFloat ? ReduceOp::Minimum : ReduceOp::Min)>;
    case ReduceOp::Avg:
      return loop<Format, ReduceOp::Avg>;
    case ReduceOp::BitAnd:
      return Format::kIsFloat ? nullptr : loop<Bytes, ReduceOp::BitAnd>;
    case ReduceOp::BitOr:
      return Format::kIsFloat ? nullptr : loop<Bytes, ReduceOp::BitOr>;
    case ReduceOp::BitXor:
      return Format::kIsFloat ? nullptr : loop<Bytes, ReduceOp::BitXor>;
    default:
      return loop<Format, ReduceOp::Sum>;
  }
}

inline Loop find_loop(DataType type, ReduceOp op) {
  constexpr Loop (*kByType[kDataTypeCount])(ReduceOp) = {
      loop_of<IntegerFormat<int8_t>>,
      loop_of<IntegerFormat<uint8_t>>,
      loop_of<IntegerFormat<int32_t>>,
      loop_of<IntegerFormat<uint32_t>>,
      loop_of<IntegerFormat<int64_t>>,
      loop_of<IntegerFormat<uint64_t>>,
      loop_of<Float16>,
      loop_of<NativeFloat<float>>,
      loop_of<NativeFloat<double>>,
      loop_of<Bfloat16>,
      loop_of<Float8<3>>,
      loop_of<Float8<2>>,
  };
  return kByType[size_t(type)](op);
}

}  // namespace
}  // namespace tutti::reduce
