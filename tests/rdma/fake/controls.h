// A stand-in for libibverbs, with cards that work within and between the processes of one machine.
// It aborts where a real card would misbehave or corrupt memory. NCCL_IBVERBS_LIB selects it.
#pragma once

#include <atomic>
#include <cstdint>

namespace fake_verbs {

// Set them before the first communicator. FAKE_VERBS_FAULT_EVERY, FAKE_VERBS_SEED, FAKE_VERBS_CARDS
// and FAKE_VERBS_GPU (dmabuf, peermem or none) do so for programs that do not link this.
struct Controls {
  int cards = 2;
  bool is_infiniband = false;    // Its LIDs then lead only to this process.
  bool rails_are_apart = false;  // No packet passes between unlike cards.
  bool takes_dma_buffers = true;
  bool has_peer_memory = false;
  bool gpu_writes_lag = false;  // Until the same card reads from the GPU.
  uint32_t inline_bytes = 256;
  uint64_t lockable_bytes = UINT64_MAX;
  // Packets take their time, overtake those of other queue pairs, and are cut anywhere.
  bool has_delays = false;
  // About one work request in so many loses a packet, loses its acknowledgement, or arrives long
  // after its sender has been told that it failed.
  std::atomic<int> fault_every = 0;
  std::atomic<int> slow_lookups = 0;  // So many next attempts to connect time out.
  uint64_t seed = 1;
  int retry_milliseconds = 200;  // Until a sender hears of a loss.
};

struct Counts {
  uint64_t send_requests = 0;
  uint64_t receive_requests = 0;
  uint64_t posts = 0;  // Of sends. Each is at most one trip over the wire.
  uint64_t inlined = 0;
  uint64_t reads = 0;
  uint64_t registrations = 0;
  uint64_t dma_buffers = 0;
  uint64_t relaxed_registrations = 0;
  uint64_t queue_pairs = 0;
  uint64_t live_objects = 0;
  uint64_t bytes_by_card[8] = {};
  // Of the last queue pair that was connected.
  int traffic_class = 0, service_level = 0, timeout = 0, retries = 0, pkey_index = 0, gid_index = 0;
};

[[gnu::visibility("default")]] Controls& controls();
[[gnu::visibility("default")]] Counts counts();
[[gnu::visibility("default")]] void set_port(int card, bool is_up);
// Without its IPv4 address, a RoCE port has only a link-local one.
[[gnu::visibility("default")]] void set_address(int card, bool is_there);
// It then completes nothing more, not even with errors.
[[gnu::visibility("default")]] void kill_card(int card);

}  // namespace fake_verbs
