#include <algorithm>
#include <tuple>
#include <vector>

#include "base/per_thread.h"
#include "cuda/rank/geometry.h"
#include "cuda/submit/encoder.h"
#include "cuda/submit/launch.h"
#include "protocol/gpu_network.h"

namespace tutti::cuda {
namespace {

// More would fill CUDA's launch queue. The last pass spins, so fewer are only slower.
constexpr size_t kMostPasses = 400;

// A group that is too large for one launch goes in waves, and both ends of a transfer must meet it
// in a wave that does not wait for a later one. So waves go by the distance from sender to receiver
// where there are too many remote peers, and then by the place on the route where there are too
// many transfers.
struct Entry {
  uint32_t span_of_distances, depth;  // These two name its wave.
  uint32_t sheet;
  uint32_t route;  // Local ones come first.
  uint32_t place;  // On its route.
  const Call* call;

  auto wave() const { return std::pair(span_of_distances, depth); }
};

// A thread's group. Its storage is kept, so that a call does not allocate.
class TransferGroup {
 public:
  void launch(const LaunchSite& site, std::span<const RankCalls> ranks) {
    list_entries(ranks);
    cut_into_waves(ranks);
    for (std::span<const Entry> rest = entries_; !rest.empty();) {
      const auto end = std::find_if(rest.begin(), rest.end(), [&](const Entry& entry) {
        return entry.wave() != rest[0].wave();
      });
      const std::span<const Entry> wave(rest.begin(), end);
      launch_wave(site, ranks, wave);
      rest = rest.subspan(wave.size());
    }
  }

 private:
  static constexpr uint32_t kRemote = 1U << 31;

  void list_entries(std::span<const RankCalls> ranks) {
    entries_.clear();
    for (uint32_t sheet = 0; sheet < ranks.size(); ++sheet) {
      const Island& island = ranks[sheet].encoder->island();
      for (const Call* call : ranks[sheet].calls) {
        const uint32_t route = 2 * uint32_t(call->root) + uint32_t(call->kind == Collective::Recv);
        entries_.push_back({0, 0, sheet, route | (island.local(call->root) < 0 ? kRemote : 0),
                            uint32_t(entries_.size()), call});
      }
    }
    sort_entries();
    for (size_t index = 0; index < entries_.size(); ++index) {
      Entry& entry = entries_[index];
      entry.place =
          index > 0 && share_route(entries_[index - 1], entry) ? entries_[index - 1].place + 1 : 0;
    }
  }

  static bool share_route(const Entry& a, const Entry& b) {
    return a.sheet == b.sheet && a.route == b.route;
  }

  void sort_entries() {
    std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
      return std::tuple(a.wave(), a.sheet, a.route, a.place) <
             std::tuple(b.wave(), b.sheet, b.route, b.place);
    });
  }

  void cut_into_waves(std::span<const RankCalls> ranks) {
    std::array<std::array<int, 2>, kMaxRanks> remote_peers{};
    size_t routes = 0;
    bool has_too_many_peers = false;
    for (const Entry& entry : entries_) {
      if (entry.place != 0) continue;
      ++routes;
      has_too_many_peers |= (entry.route & kRemote) != 0 &&
                            ++remote_peers[entry.sheet][entry.route % 2] > kMostRemotePeers;
    }
    if (!has_too_many_peers && entries_.size() <= kTransferTableSize) return;
    if (has_too_many_peers) routes = std::min(routes, 2 * kMostRemotePeers * ranks.size());
    for (Entry& entry : entries_) {
      const Session& whole = ranks[entry.sheet].encoder->island().whole();
      const int ahead = entry.call->root - whole.rank();
      const int distance =
          ((entry.call->kind == Collective::Send ? ahead : -ahead) + whole.size()) % whole.size();
      if (has_too_many_peers) entry.span_of_distances = uint32_t(distance / kMostRemotePeers);
      entry.depth = entry.place / uint32_t(std::max<size_t>(kTransferTableSize / routes, 1));
    }
    sort_entries();
  }

  // The first transfer of each route comes first, and the others follow in their order.
  void add_sheet(const Encoder& encoder, std::span<const Entry> entries) {
    Sheet& sheet = sheets_.emplace_back(Sheet{uint16_t(transfers_.size()), uint16_t(entries.size()),
                                              1, 0, 0, uint8_t(encoder.rank())});
    const auto starts_route = [&](const Entry& entry) {
      return &entry == entries.data() || !share_route(*(&entry - 1), entry);
    };
    transfers_.resize(transfers_.size() +
                      size_t(std::count_if(entries.begin(), entries.end(), starts_route)));
    size_t previous = 0;
    for (const Entry& entry : entries) {
      Transfer transfer = encoder.encode_transfer(*entry.call);
      size_t index = transfers_.size();
      if (starts_route(entry)) {
        index = size_t{sheet.first} + sheet.routes + sheet.remote_routes;
        ++(transfer.is_remote ? sheet.remote_routes : sheet.routes);
      } else {
        transfers_[previous].next = uint16_t(index);
        transfers_.emplace_back();
      }
      if (transfer.is_remote) {
        transfer.remote_route = uint8_t(sheet.remote_routes - 1);
        waits_ += divide_up(transfer.bytes(), kRemotePieceBytes) + 1;
      } else {
        sheet.lanes = std::max(sheet.lanes, transfer.lanes);
        waits_ += std::max<size_t>(
            divide_up(transfer.bytes(), size_t{transfer.lanes} * transfer.piece_bytes), 1);
      }
      bytes_ += transfer.bytes();
      transfers_[previous = index] = transfer;
    }
  }

  // A warp for each flow, and one more that opens the launch, as far as the blocks go.
  Grid grid_for(const Encoder& lead) const {
    const Geometry& geometry = lead.view().geometry;
    size_t flows = 0;
    for (const Sheet& sheet : sheets_) {
      flows = std::max(flows, size_t{sheet.routes} * sheet.lanes +
                                  size_t{sheet.remote_routes} * size_t(lead.remote_lanes()));
    }
    const size_t blocks = std::min(flows, size_t(transfer_blocks(lead.placement())));
    const auto warps =
        uint32_t(std::min(divide_up(flows, blocks) + 1, size_t(geometry.threads / kWarpThreads)));
    return {uint32_t(blocks), uint32_t(sheets_.size()), warps * kWarpThreads, !lead.view().gated};
  }

  // Whether the kernel for small transfers will do. It has no lending, which only a sender can rule
  // out for a larger one.
  bool are_parcels(const Encoder& lead, const Grid& grid) const {
    const Sheet& sheet = sheets_[0];
    const size_t spare_warp = size_t{grid.blocks} * (grid.threads / kWarpThreads - 1);
    if (sheets_.size() > 1 || sheet.remote_routes > 0 || sheet.count > kInlineTransfers ||
        size_t{sheet.routes} * sheet.lanes > spare_warp) {
      return false;
    }
    for (size_t index = 0; index < transfers_.size(); ++index) {
      const Transfer& transfer = transfers_[index];
      if (transfer.protocol == Protocol::Simple) return false;
      if (transfer.peer == sheet.rank) {
        const size_t other = transfer.sends ? index + 1 : index - 1;
        if (transfer.next != Transfer::kNone || other >= transfers_.size() ||
            transfers_[other].peer != sheet.rank ||
            !stamps_agree(transfers_[other].stamp, transfer.stamp)) {
          return false;
        }
      } else if (lead.placement().single_copy &&
                 !is_buffered(transfer.bytes(), lead.view().geometry)) {
        return false;
      }
    }
    return true;
  }

  void launch_wave(const LaunchSite& site, std::span<const RankCalls> ranks,
                   std::span<const Entry> wave) {
    const Encoder& lead = *ranks[wave[0].sheet].encoder;
    sheets_.clear();
    transfers_.clear();
    waits_ = bytes_ = 0;
    while (!wave.empty()) {
      const auto end = std::find_if(wave.begin(), wave.end(), [&](const Entry& entry) {
        return entry.sheet != wave[0].sheet;
      });
      add_sheet(*ranks[wave[0].sheet].encoder, {wave.begin(), end});
      wave = {end, wave.end()};
    }
    Grid grid = grid_for(lead);
    TransferBatch batch;
    batch.view = site.view_of(lead);
    batch.is_brief = lead.is_brief(grid, bytes_ / sheets_.size());
    batch.uploaded = transfers_.size() > kInlineTransfers;
    batch.remote_lanes = uint8_t(lead.remote_lanes());
    std::copy(sheets_.begin(), sheets_.end(), batch.sheets);
    if (batch.uploaded) {
      site.context.upload_in_stream(batch.view.state_of(lead.rank())->transfers,
                                    std::as_bytes(std::span(transfers_)), site.stream);
    } else {
      std::copy(transfers_.begin(), transfers_.end(), batch.transfers);
    }
    const Kernel kernel = are_parcels(lead, grid) ? Kernel::Parcels : Kernel::Transfer;
    if (kernel == Kernel::Transfer)
      grid.shared_bytes = batch.view.geometry.shared_bytes(grid.threads);
    // A stream is woken only when a piece can move, so one pass per piece is enough.
    batch.last_pass = uint16_t(batch.view.gated ? std::min(waits_, kMostPasses) : 0);
    for (batch.pass = 0; batch.pass <= batch.last_pass; ++batch.pass) {
      if (batch.pass > 0) site.wait_at_gate(lead, gate_before_pass(batch.pass));
      site.context.launch(kernel, grid, &batch, site.stream);
    }
  }

  std::vector<Entry> entries_;
  std::vector<Sheet> sheets_;  // This and the rest are of the wave at hand.
  std::vector<Transfer> transfers_;
  size_t waits_ = 0, bytes_ = 0;
};

}  // namespace

void launch_transfers(const LaunchSite& site, std::span<const RankCalls> ranks) {
  PerThread<TransferGroup>::get().launch(site, ranks);
}

}  // namespace tutti::cuda
