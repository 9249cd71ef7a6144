#include "cuda/emulated_rank.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstring>
#include <latch>
#include <thread>

#include "control/setup/open_network.h"
#include "cuda/proxy/fit.h"
#include "reduce/reducer.h"
#include "transport/threaded_network.h"

namespace tutti::cuda {
namespace {

constexpr int kEmulatedBlocks = 3;
constexpr int kEmulatedThreads = 2;

Mapping map_zeros(size_t bytes) {
  return map_shared_memory(create_shared_memory("test", bytes), bytes);
}

Geometry relayed_geometry(const Island& island) {
  return lay_out_memory(island.size(),
                        {.channels = kEmulatedBlocks, .relayed_ranks = island.whole().size()});
}

Planner planner_for(const Layout& layout, const Settings& settings, int rank) {
  // Small chunks give small messages many slices.
  const Fabric fabric{.medium = Medium::PeerGpus,
                      .layout = layout,
                      .keeps_lines_whole = true,
                      .most_chunk_bytes = 64 << 10};
  Tuner tuner(fabric, settings);
  tuner.adopt(fit_to_proxy(tuner.table(), fabric, kEmulatedThreads));
  return {fabric, std::move(tuner), rank, kEmulatedBlocks};
}

std::unique_ptr<Network> open_threaded_network(Session& session, const Layout& layout,
                                               const Settings& settings) {
  std::vector<std::unique_ptr<Network>> networks(kEmulatedThreads);
  for (auto& network : networks) network = open_network(session, layout, settings, "");
  return spread_over_threads(std::move(networks), session.size(), [] { ADD_FAILURE(); });
}

void carry_out(const Order& order, std::span<std::byte*> operands) {
  const reduce::Reducer reducer;
  if (order.kind == OrderKind::Spoil) {
    std::memset(operands[0], 0xff, order.bytes);
  } else if (order.scales()) {
    auto factor = uintptr_t(operands[order.factor_at()]);
    if (order.kind == OrderKind::ScaleByAddress) {
      std::memcpy(&factor, operands[order.factor_at()], width_of(order.type));
    }
    std::vector<std::byte> scaled(order.bytes);
    reducer.scale(order.type, factor, operands[0], scaled.data(), order.bytes);
    for (std::byte* target : operands.subspan(1, order.targets)) {
      std::memcpy(target, scaled.data(), order.bytes);
    }
  } else {
    const std::vector<float> ones(order.sources, 1);
    reducer.combine(order.type, order.op,
                    {operands.data(), order.sources, operands.data() + order.sources, order.targets,
                     order.bytes, false,
                     order.kind == OrderKind::Average ? float(order.divisor) : 1, ones.data()});
  }
}

// Both protocols are emulated as a flag, with the plain bytes behind it.
std::atomic_ref<uint64_t> flag_in(std::byte* slot) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(slot));
}

bool unpack(const Order& order, std::span<std::byte*> operands) {
  for (uint32_t at = order.unpacks_at(); at < order.packs_at(); at += 2) {
    if (flag_in(operands[at]) == 0) return false;
  }
  for (uint32_t at = order.unpacks_at(); at < order.packs_at(); at += 2) {
    EXPECT_EQ(flag_in(operands[at]).exchange(0), order.bytes);
    std::memcpy(operands[at + 1], operands[at] + sizeof(uint64_t), order.bytes);
    std::memset(operands[at] + sizeof(uint64_t), 0, order.bytes);
  }
  return true;
}

void pack(const Order& order, std::span<std::byte*> operands) {
  for (std::byte* slot : operands.subspan(order.packs_at())) {
    std::memcpy(slot + sizeof(uint64_t), operands[order.factor_at() - 1], order.bytes);
    EXPECT_EQ(flag_in(slot).exchange(order.bytes), 0);
  }
}

}  // namespace

EmulatedRank::EmulatedRank(const ncclUniqueId& id, int rank, int ranks, const Settings& settings)
    : session_(join(id, rank, ranks, settings)),
      layout_(islands_of(*session_, settings, true)),
      island_(*session_, layout_),
      geometry_(relayed_geometry(island_)),
      mailbox_(map_zeros(geometry_.mailbox_bytes)),
      scratch_(64 << 10),
      positions_(kEmulatedBlocks),
      network_(open_threaded_network(*session_, layout_, settings)),
      planner_(planner_for(layout_, settings, rank)) {
  slots_ = map_zeros(2 * planner_.sizes().far_area(ranks));
  if (island_.rank() == 0)
    staging_ = map_zeros(size_t{geometry_.staging_bytes} * island_.size() + 1);
  const PostMemory post{island_.all_gather(staging_.get())[0], slots_.get(), slots_.get()};
  proxy_.emplace(island_, *network_,
                 ProxySetup{post, geometry_, mailbox_.get(), board_.get(), scratch_},
                 planner_.sizes());
}

// True for the order that ends the block.
bool EmulatedRank::follow_order(uint32_t block) {
  const uint32_t length = geometry_.lines_per_slot;
  auto* const ring =
      reinterpret_cast<uint64_t*>(mailbox_.get() + geometry_.lines_at) + size_t{2} * block * length;
  const auto line_at = [&](uint32_t index) -> std::optional<uint64_t> {
    const uint32_t position = positions_[block] + index;
    uint64_t* const words = ring + size_t{2} * (position % length);
    const auto line = std::bit_cast<Line>(
        std::array{std::atomic_ref(words[0]).load(), std::atomic_ref(words[1]).load()});
    return line.has(flag_at(position, length)) ? std::optional(line.value()) : std::nullopt;
  };
  if (!line_at(kOrderLines - 1)) return false;
  const auto order = std::bit_cast<Order>(std::array{*line_at(0), *line_at(1)});
  std::vector<std::byte*> operands(order.operands());
  for (uint32_t index = 0; index < operands.size(); ++index) {
    operands[index] = std::bit_cast<std::byte*>(*line_at(kOrderLines + index));
  }
  if (unpack(order, operands)) {
    if (order.kind != OrderKind::End) carry_out(order, operands);
    pack(order, operands);
    packed_messages_ += order.packs;
  } else if (!session_->failed()) {
    return false;
  }
  positions_[block] += kOrderLines + order.operands();
  Desk& desk = *reinterpret_cast<Desk*>(mailbox_.get());
  std::atomic_ref(desk.blocks[block].position).store(positions_[block]);
  return order.kind == OrderKind::End;
}

void EmulatedRank::run(const std::vector<Call>& calls) {
  std::vector<const Call*> pointers;
  pointers.reserve(calls.size());
  for (const Call& call : calls) pointers.push_back(&call);
  const Errand errand = planner_.plan(pointers);
  std::atomic_ref(reinterpret_cast<Desk*>(mailbox_.get())->ticket).store(proxy_->file(errand));
  // Later blocks go first, so that a step which overtakes one it depends on shows.
  for (uint32_t running = (1U << errand.blocks) - 1; running != 0; std::this_thread::yield()) {
    for (auto block = uint32_t(errand.blocks); block-- > 0;) {
      if ((running >> block & 1) != 0 && follow_order(block)) running ^= 1U << block;
    }
  }
}

void EmulatedRank::settle() const {
  while (!proxy_->is_settled()) std::this_thread::yield();
}

void run_emulated(const std::vector<int>& hosts, Settings settings,
                  const std::function<void(EmulatedRank&)>& body) {
  settings.socket_ifname = "lo";
  settings.timeout_seconds = 60;
  const ncclUniqueId id = make_unique_id(settings);
  // No rank goes before all are done, since one of them owns the island's memory.
  std::vector<std::unique_ptr<EmulatedRank>> ranks(hosts.size());
  std::latch ready(std::ssize(hosts));  // A fault would fail a rank that is still setting up.
  std::vector<std::jthread> threads;
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    settings.host_id = std::to_string(hosts[rank]);
    threads.emplace_back([&, rank, settings] {
      ranks[rank] = std::make_unique<EmulatedRank>(id, int(rank), int(hosts.size()), settings);
      ready.arrive_and_wait();
      body(*ranks[rank]);
      ranks[rank]->settle();
    });
  }
}

}  // namespace tutti::cuda
