#include "cuda/setup/peer_test.h"

#include "base/error.h"
#include "base/poll_until.h"
#include "protocol/gpu_plan.h"

namespace tutti::cuda {
namespace {

// Far more than a busy or time-sliced GPU needs to find room for one small block.
constexpr std::chrono::minutes kPatienceForPeerTest{2};

// What a mailbox holds during the test.
struct PeerTestWords {
  uint64_t own;
  std::array<uint64_t, kMaxRanks> written_by, read_from;
};

}  // namespace

RankSet test_peer_links(Session& session, const Context& context, const Arena& arena,
                        RankSet peers) {
  const auto words_of = [&](int rank) {
    return reinterpret_cast<PeerTestWords*>(arena.gpu_mailbox(rank));
  };
  const auto token_of = [&](int rank) { return tag_of(session.id(), uint64_t(rank), {}); };
  const int rank = session.rank();
  PeerTestWords* const own = words_of(rank);
  PeerTestWords words{token_of(rank), {}, {}};
  context.upload(own, std::as_bytes(std::span(&words, 1)));
  context.finish();
  session.barrier();

  PeerTest writes{};
  PeerTest reads{};
  for (int peer = 0; peer < session.size(); ++peer) {
    if (!contains(peers, peer)) continue;
    writes.sources[peer] = &own->own;
    writes.targets[peer] = &words_of(peer)->written_by[rank];
    reads.sources[peer] = &words_of(peer)->own;
    reads.targets[peer] = &own->read_from[peer];
  }
  context.launch_aside(Kernel::TestPeers, kMaxRanks, &writes);
  context.launch_aside(Kernel::TestPeers, kMaxRanks, &reads);
  if (!poll_until([&] { return context.finished() || session.failed(); }, kPatienceForPeerTest)) {
    fail(ncclUnhandledCudaError,
         "rank {}: a test of its GPU's peer access hangs; turn off PCIe ACS and the IOMMU, or set "
         "NCCL_P2P_DISABLE=1",
         rank);
  }
  session.barrier();
  context.download(std::as_writable_bytes(std::span(&words, 1)), own);
  context.finish();

  RankSet sound = 0;
  for (int peer = 0; peer < session.size(); ++peer) {
    if (words.written_by[peer] == token_of(peer) && words.read_from[peer] == token_of(peer)) {
      sound |= only(peer);
    }
  }
  return sound;
}

}  // namespace tutti::cuda
