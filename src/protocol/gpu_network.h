// How a rank's kernels and its proxy thread pass slots to each other, where there are other hosts.
//
// A kernel announces each call as it starts, since a graph replay runs no host code. From that the
// proxy works out the same messages as the kernel. It sends the slots that the kernel has filled,
// and fills those that the kernel has emptied.
#pragma once

#include "protocol/gpu_plan.h"

namespace tutti::cuda {

inline constexpr int kMaxWholeRanks = 16384;

// NOLINTNEXTLINE(bugprone-tagged-union-member-count): it takes the stamp for the union's tag.
struct alignas(8) Announcement {
  Stamp stamp;
  struct Cut {
    uint32_t part_units;
    uint16_t warps, piece_bytes;
  };
  union {
    Cut cut;            // A collective's, as are the algorithm and the channels.
    std::byte* buffer;  // A transfer's.
  };
  uint8_t algorithm, channels;
  uint16_t root;  // Or a transfer's peer, which is numbered within the host if it is not remote.
  uint8_t route;  // A remote transfer's place in ProxyPage::pieces.
  uint8_t lead;   // The rank at whose gates the launch waits.
  uint8_t lanes;
  bool sends : 1, is_remote : 1, is_captured : 1, ends_launch : 1;
};
inline constexpr uint32_t kAnnouncementLines = 3;
inline constexpr uint32_t kAnnouncementRing = 1024;
static_assert(sizeof(Announcement) == kAnnouncementLines * sizeof(uint64_t));

// A collective cuts the network's memory anew, into two slots for each link of each channel. So it
// may fill a slot only once the collective before it has retired.
constexpr uint32_t network_slot(uint32_t channel, uint32_t links, uint32_t link, uint32_t message) {
  return (channel * links + link) * 2 + message % 2;
}

// Each side stores the tag of a message when it has finished with the message's slot.
struct SlotTags {
  uint64_t by_kernel, by_proxy;
};

// Reads of one line of host memory queue up. So only a channel's first warp polls the proxy, and
// tells the others here, in GPU memory. The last of them to finish with the slot tells the proxy.
struct SlotMirror {
  uint64_t seen;
  uint32_t finished_warps;
  uint32_t missed_in;  // While the first warp looks in vain: for what, and in which pass.
};

// A Send or Recv crosses the network in pieces of one size, whatever the size of the job. The proxy
// lends a slot for a piece by storing its number, plus 1, for each lane that has a stripe of it.
// The lane stores 0 when it has filled or emptied its stripe.
inline constexpr uint32_t kRemotePieceBytes = 256 << 10;
// It stands for the slot of a piece that the card has already moved, in the program's own buffer.
inline constexpr uint32_t kPieceHasMoved = ~0U;
inline constexpr int kMostRemoteLanes = 16;
inline constexpr int kRemotePieceDepth = 8;
inline constexpr int kMostRemotePeers = 32;   // Of one launch, in each direction.
inline constexpr int kRemotePieceSlots = 48;  // In each direction.
static_assert(2 * kMostRemotePeers * kMostRemoteLanes <= kMaxRemoteFlows);

constexpr ByteRange remote_stripe(size_t piece_bytes, uint32_t lanes, uint32_t lane) {
  const size_t stride = kRemotePieceBytes / lanes;  // A power of two.
  const size_t start = lane * stride;
  const size_t left = piece_bytes > start ? piece_bytes - start : 0;
  return {start, left < stride ? left : stride};
}

// The lanes that have a stripe of a transfer's next piece, when `left` bytes are to go.
constexpr uint32_t lanes_of_remote_piece(size_t left, uint32_t lanes) {
  uint32_t used = 1;
  while (used < lanes && remote_stripe(left, lanes, used).bytes > 0) ++used;
  return used;
}

// In pinned host memory, followed by SlotTags[network slot].
struct ProxyPage {
  alignas(64) uint64_t retired;  // The collectives whose slots are all free again.
  alignas(64) uint32_t taken;    // The announcements that the proxy has read.
  alignas(64) Line announcements[kAnnouncementRing][kAnnouncementLines];
  alignas(64) uint32_t pieces[2 * kMostRemotePeers][kRemotePieceDepth][kMostRemoteLanes];
};

}  // namespace tutti::cuda
