// Moves the pieces of Sends and Recvs with other hosts, one launch after another. No function
// waits.
#pragma once

#include <array>

#include "cuda/proxy/card_buffers.h"
#include "cuda/proxy/slots.h"

namespace tutti::cuda {

class TransferTraffic {
 public:
  static constexpr size_t kBytes = size_t{2} * kRemotePieceSlots * kRemotePieceBytes;

  TransferTraffic(Network& network, int ranks, ProxyPage& page, SlotMemory memory,
                  CardBuffers& buffers);

  // The previous launch must have finished. A launch starts with its last transfer.
  void add(const Announcement& transfer);
  // Its kernel has nothing more to do. Its last pieces may have yet to leave.
  bool has_finished() const noexcept { return !is_active_; }
  bool has_unsent_messages() const noexcept { return !leaving_.empty(); }
  // The rank at whose gates the launch waits, if its kernel has a piece to fill or empty.
  std::optional<int> awaited_launch() const noexcept;

  // Says whether anything happened.
  bool advance();
  void describe_wait(RemoteWait& wait, bool with_leftovers) const;

 private:
  struct Remote {
    Label label;
    std::byte* buffer;
  };
  struct Piece {
    Label label;
    uint64_t number;  // The network's.
    uint32_t bytes, lanes;
    std::optional<uint16_t> slot = {};  // Without one, the card uses the program's buffer.
  };
  // Its pieces begin, then go to the kernel, and then come back from it, all in order. Those of a
  // Send that have a slot cross the network after the kernel has had them, and all others before.
  struct Flow {
    int peer = 0;
    bool sends = false;
    std::vector<Remote> transfers;
    size_t next_transfer = 0, offset = 0;
    uint32_t begun = 0, lent = 0, returned = 0;
    std::array<Piece, kRemotePieceDepth> pieces{};

    Piece& piece(uint32_t number) noexcept { return pieces[number % kRemotePieceDepth]; }
    const Piece& piece(uint32_t number) const noexcept {
      return pieces[number % kRemotePieceDepth];
    }
    bool awaits_network(const Piece& next) const noexcept { return !sends || !next.slot; }
    bool has_more() const noexcept { return next_transfer < transfers.size(); }
    bool lacks_slot() const noexcept { return has_more() && begun == returned; }
  };
  struct Leaving {
    int peer;
    Piece piece;
  };

  bool begin_piece(Flow& flow);
  std::optional<uint16_t> take_slot(const Flow& flow);
  uint64_t post(const Flow& flow, Label label, Payload payload) noexcept;
  bool lend(size_t route);
  bool take_back(size_t route);
  bool is_with_kernel(size_t route, uint32_t piece) const noexcept;
  Payload payload_of(const Piece& piece) const noexcept;

  Network& network_;
  ProxyPage& page_;
  SlotMemory memory_;
  CardBuffers& buffers_;
  std::array<std::vector<uint64_t>, 2> counts_;      // Recvs from each peer, and Sends.
  std::array<std::vector<uint16_t>, 2> free_slots_;  // The latest freed is still in the cache.
  std::vector<uint8_t> leaving_to_;                  // For each peer.
  std::vector<Leaving> leaving_;

  bool is_active_ = false;
  int lead_ = 0;
  uint32_t lanes_ = 1;
  size_t routes_ = 0;
  std::array<Flow, 2 * size_t{kMostRemotePeers}> flows_;
};

}  // namespace tutti::cuda
