// The headers with which every collective but a one-shot opens. Each rank sends one to each peer of
// its host, and its call ends only once it has theirs.
#pragma once

#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

// In kLaunchLine.
inline constexpr uint64_t kIsAlone = 1, kSharesLaunch = 2;

__device__ inline const Line* header_line(const Rank& rank, int peer, uint64_t number, int line) {
  return &rank.inbound<Header>(peer, rank.view.geometry.headers_at, number % kCallRing).lines[line];
}

// Thread `thread` of `threads` takes its share of the lines for some calls, from number `first` on.
__device__ __forceinline__ void send_headers(const Rank& rank, const Work* works, int calls,
                                             uint64_t first, uint32_t thread, uint32_t threads) {
  const auto line = int(thread % kHeaderLines);
#pragma unroll 1
  for (int call = 0; call < calls; ++call) {
    const Work& work = works[call];
#pragma unroll 1
    for (auto peer = int(thread / kHeaderLines); peer < rank.ranks();
         peer += int(threads / kHeaderLines)) {
      uint64_t value = line == kStampLine ? uint64_t(work.stamp)
                       : calls == 1       ? kIsAlone
                                          : kSharesLaunch;
      if (line == kInputLine || line == kOutputLine) {
        const bool is_input = line == kInputLine;
        value = rank.address_for(peer, is_input ? work.input : work.output,
                                 is_input ? work.input_region : work.output_region);
      }
      const uint64_t number = first + call;
      Header& header =
          rank.outbound<Header>(peer, rank.view.geometry.headers_at, number % kCallRing);
      store_line(&header.lines[line], Line::of(value, flag_of(uint32_t(number))));
    }
  }
}

// The slow path of a wait for a header. A peer that has opened a one-shot instead will send none.
TUTTI_SLOW_PATH bool gives_up_on_header(Rank rank, Occasion occasion, int peer, uint64_t number) {
  const uint32_t sequence = load_relaxed(rank.state().exchanges[0].calls);
  const Line one_shot =
      load_line(&rank.inbound<Line>(peer, rank.view.geometry.stamps_at, sequence % kCallRing));
  // The peer may have sent the header, and then gone on to its next call.
  if (one_shot.has(flag_of(sequence))) fence(true);
  const Line header = load_line(header_line(rank, peer, number, kStampLine));
  if (header.has(flag_of(uint32_t(number)))) {
    check_stamp(rank, occasion, peer, Stamp{header.value()});
  } else if (one_shot.has(flag_of(sequence))) {
    check_stamp(rank, occasion, peer, Stamp{one_shot.value()});
  }
  return should_give_up(rank, occasion, peer);
}

// Whether this is the warp that sends a launch's headers.
__device__ inline bool sends_headers() {
  return blockIdx.x == 0 && threadIdx.x / kWarpThreads == blockDim.x / kWarpThreads - 2;
}

// Each lane waits for the stamp of one peer. It tells `note_slow` if that is long in coming.
template <typename NoteSlow>
__device__ __forceinline__ Outcome await_header(const Rank& rank, int peer,
                                                const Occasion& occasion, uint64_t number,
                                                bool may_park, NoteSlow&& note_slow) {
  return wait_in_warp(
      may_park, peer >= rank.ranks() || peer == rank.index,
      [&] {
        return brings_stamp(load_line(header_line(rank, peer, number, kStampLine)),
                            flag_of(uint32_t(number)), occasion.stamp);
      },
      [&](bool parks) {
        note_slow(peer, parks);
        return gives_up_on_header(rank, occasion, peer, number);
      });
}

// One warp waits for all peers' stamps.
template <typename NoteSlow>
__device__ __forceinline__ Outcome await_headers(const Rank& rank, const Occasion& occasion,
                                                 uint64_t number, bool may_park,
                                                 NoteSlow&& note_slow) {
#pragma unroll 1
  for (int first = 0; first < rank.ranks(); first += kWarpThreads) {
    const Outcome outcome =
        await_header(rank, first + int(lane_index()), occasion, number, may_park, note_slow);
    if (outcome != Outcome::Done) return outcome;
  }
  return Outcome::Done;
}

// Every rank's buffers, as this rank reaches them. It lives in shared memory.
struct PeerBuffers {
  std::byte* inputs[kMaxRanks];
  std::byte* outputs[kMaxRanks];
};

// The first threads of a block each read one line of the header from one peer.
struct HeaderThread {
  static_assert(kBlockThreads >= kHeaderLines * kMaxRanks);

  int peer = int(threadIdx.x / kHeaderLines);
  int line = int(threadIdx.x % kHeaderLines);
  uint64_t value = 0;

  __device__ bool is_active(const Rank& rank) const { return peer < rank.ranks(); }

  // Clears `reachable` if the peer's buffer is not. False if the wait failed.
  __device__ __forceinline__ bool receive(const Rank& rank, const Occasion& occasion,
                                          uint64_t number, PeerBuffers& buffers, bool& reachable) {
    const Line* const place = header_line(rank, peer, number, line);
    const uint32_t flag = flag_of(uint32_t(number));
    for (uint32_t polls = 1;; ++polls) {
      const Line seen = load_line(place);
      value = seen.value();
      if (line == kStampLine ? brings_stamp(seen, flag, occasion.stamp) : seen.has(flag)) break;
      if (polls % kPollsPerCheck == 0 && gives_up_on_header(rank, occasion, peer, number)) {
        return false;
      }
    }
    if (line == kInputLine || line == kOutputLine) {
      (line == kInputLine ? buffers.inputs : buffers.outputs)[peer] =
          reinterpret_cast<std::byte*>(value);
      reachable = value != 0;
    }
    return true;
  }
};

}  // namespace tutti::cuda
