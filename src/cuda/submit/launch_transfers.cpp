#include <algorithm>
#include <array>
#include <vector>

#include "cuda/submit/encoder.h"
#include "cuda/submit/launch.h"

namespace tutti::cuda {
namespace {

// More would fill CUDA's launch queue. The last pass spins, so fewer are only slower.
constexpr size_t kMostPasses = 400;

// Something for each peer and direction.
template <typename T>
struct PerRoute {
  std::array<T, 2 * size_t{kMaxRanks}> values{};
  T& operator[](const Call& call) {
    return values[2 * size_t(call.root) + size_t(call.kind == Collective::Send)];
  }
};

// A group too large for the table goes in waves, each with the next `depth` transfers of every
// route. Peers then meet each transfer in a wave that does not wait for a later one.
struct Wave {
  size_t first, depth;

  template <typename Visit>
  void for_each(const RankCalls& rank, Visit&& visit) const {
    PerRoute<uint32_t> seen;
    for (const Call* call : rank.calls) {
      const size_t position = seen[*call]++;
      if (position >= first && position - first < depth) visit(*call, position == first);
    }
  }
};

struct Table {
  std::vector<Sheet> sheets;
  std::vector<Transfer> transfers;
  uint32_t blocks = 0;
  size_t pieces = 0;

  void add(const RankCalls& rank, const Wave& wave) {
    const Geometry& geometry = rank.encoder->view().geometry;
    Sheet sheet{uint16_t(transfers.size()), 0, uint8_t(rank.encoder->rank()), 1};
    PerRoute<uint16_t> latest;
    const auto append = [&](const Call& call) {
      latest[call] = uint16_t(transfers.size());
      transfers.push_back(rank.encoder->encode_transfer(call));
      sheet.lanes = std::max(sheet.lanes, transfers.back().lanes);
      pieces += pieces_for(call.segment_bytes(), geometry);
    };
    wave.for_each(rank, [&](const Call& call, bool starts_route) {
      if (starts_route) append(call);
    });
    sheet.routes = uint16_t(transfers.size() - sheet.first);
    wave.for_each(rank, [&](const Call& call, bool starts_route) {
      if (starts_route) return;
      transfers[latest[call]].next = uint16_t(transfers.size());
      append(call);
    });
    if (sheet.routes == 0) return;
    sheets.push_back(sheet);
    blocks = std::max<uint32_t>(blocks, std::min(sheet.routes * sheet.lanes, geometry.channels));
  }
};

void upload_table(const Context& context, const View& view, const Table& table, CUstream stream) {
  State* state = view.state_of(table.sheets[0].rank);
  for (size_t first = 0; first < table.transfers.size(); first += kInlineTransfers) {
    TransferUpload upload;
    upload.target = state->transfers + first;
    upload.count = int(std::min<size_t>(kInlineTransfers, table.transfers.size() - first));
    std::copy_n(&table.transfers[first], upload.count, upload.transfers);
    context.launch(Kernel::UploadTransfers, {1, 1, kInlineTransfers, false}, &upload, stream);
  }
}

template <typename TransferBatch>
void launch_passes(const Context& context, Kernel kernel, const Encoder& lead, const Table& table,
                   CUstream stream) {
  TransferBatch batch;
  batch.view = lead.view();
  batch.uploaded = table.transfers.size() > std::size(batch.transfers);
  std::copy(table.sheets.begin(), table.sheets.end(), batch.sheets);
  if (batch.uploaded) {
    upload_table(context, batch.view, table, stream);
  } else {
    std::copy(table.transfers.begin(), table.transfers.end(), batch.transfers);
  }
  // A stream is woken only when a piece can move, so one pass per piece is enough.
  batch.last_pass = uint16_t(batch.view.gated ? std::min(table.pieces, kMostPasses) : 0);
  const Grid grid{table.blocks, uint32_t(table.sheets.size()), kBlockThreads, !batch.view.gated};
  for (batch.pass = 0; batch.pass <= batch.last_pass; ++batch.pass) {
    if (batch.pass > 0)
      wait_at_gate(lead.view(), lead.rank(), gate_before_pass(batch.pass), stream);
    context.launch(kernel, grid, &batch, stream);
  }
}

size_t wave_depth(std::span<const RankCalls> ranks) {
  size_t transfers = 0;
  for (const RankCalls& rank : ranks) transfers += rank.calls.size();
  if (transfers <= kTransferTableSize) return transfers;
  size_t routes = 0;
  for (const RankCalls& rank : ranks)
    Wave{0, 1}.for_each(rank, [&](const Call&, bool) { ++routes; });
  return kTransferTableSize / routes;
}

}  // namespace

void launch_transfers(const Context& context, std::span<const RankCalls> ranks, CUstream stream) {
  thread_local Table table;  // Keeps its storage from call to call.
  for (Wave wave{0, wave_depth(ranks)};; wave.first += wave.depth) {
    table.sheets.clear();
    table.transfers.clear();
    table.blocks = 0;
    table.pieces = 0;
    const Encoder* lead = nullptr;
    for (const RankCalls& rank : ranks) {
      table.add(rank, wave);
      if (lead == nullptr && !table.sheets.empty()) lead = rank.encoder;
    }
    if (lead == nullptr) return;
    if (table.sheets.size() == 1 && table.transfers.size() <= kFewTransfers) {
      launch_passes<ShortTransferBatch>(context, Kernel::Transfer, *lead, table, stream);
    } else {
      launch_passes<LongTransferBatch>(context, Kernel::TransferBatch, *lead, table, stream);
    }
  }
}

}  // namespace tutti::cuda
