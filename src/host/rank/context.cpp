#include "host/rank/context.h"

#include <algorithm>
#include <map>

#include "control/messages/identity.h"
#include "control/session/attendance.h"
#include "control/setup/survey.h"
#include "host/rank/peer_memory.h"

namespace tutti::host {
namespace {

struct Greeting {
  CpuShare cpu;
  uint64_t machine;     // Containers and pretended hosts are islands that share one.
  size_t buffer_bytes;  // 0 where the setting is absent.
  uintptr_t token_address;
  bool single_copy;
};

uint64_t token_of(const Session& session, int rank) noexcept {
  return ~session.id() * 0x9e3779b97f4a7c15 + uint64_t(rank);
}

// Finding the token shows that reading is permitted, and that the peer's pid names the same
// process here, which it does not across containers.
bool can_read_every_token(const Session& session, const std::vector<Greeting>& greetings) {
  for (int peer = 0; peer < session.size(); ++peer) {
    const Member& member = session.member(peer);
    if (member.process_key == session.member(session.rank()).process_key) continue;
    uint64_t token = 0;
    const int error = read_process_memory(member.pid, greetings[size_t(peer)].token_address,
                                          reinterpret_cast<std::byte*>(&token), sizeof token);
    if (error != 0 || token != token_of(session, peer)) return false;
  }
  return true;
}

Geometry geometry_for(const Context& context, std::optional<size_t> buffer_bytes) {
  if (!context.remote) return {context.ranks, buffer_bytes};
  std::vector<int> sizes(size_t(context.all_ranks));
  for (const int island : context.layout.host_of_rank) ++sizes[size_t(island)];
  return Geometry::of_island(context.ranks, *std::max_element(sizes.begin(), sizes.end()),
                             buffer_bytes);
}

// It uses the context's members up to `ranks`.
Terms agree_on_terms(const Context& context, const Settings& settings) {
  const volatile uint64_t token = token_of(context.session, context.rank);
  const Greeting own{own_cpu_share(), hash_text(read_boot_id()), settings.buffer_bytes.value_or(0),
                     reinterpret_cast<uintptr_t>(&token), settings.single_copy};
  const std::vector<Greeting> greetings = context.whole.all_gather(own);

  std::vector<Greeting> of_island;
  std::map<uint64_t, std::vector<CpuShare>> machines;
  std::optional<size_t> buffer_bytes;
  bool single_copy = true;
  for (int rank = 0; rank < context.all_ranks; ++rank) {
    const Greeting& greeting = greetings[size_t(rank)];
    if (context.in_island(rank) >= 0) of_island.push_back(greeting);
    machines[greeting.machine].push_back(greeting.cpu);
    if (!buffer_bytes && greeting.buffer_bytes != 0) buffer_bytes = greeting.buffer_bytes;
    single_copy = single_copy && greeting.single_copy;
  }
  double crowding = 1;
  for (const auto& machine : machines)
    crowding = std::max(crowding, crowding_among(machine.second));
  const std::vector<CpuShare>& shares = machines[own.machine];
  const auto can_read = context.session.all_gather(
      char(single_copy && can_read_every_token(context.session, of_island)));
  return {geometry_for(context, buffer_bytes),
          patience_among(shares),
          int(shares.size()),
          crowding,
          single_copy,
          std::count(can_read.begin(), can_read.end(), 0) == 0};
}

Layout arranged_islands(Session& whole, const Settings& settings) {
  Layout layout = islands_of(whole, settings, false);
  arrange_layout(whole, layout, settings, {});
  return layout;
}

std::unique_ptr<Remote> reach_other_islands(Session& whole, const Layout& layout,
                                            const Settings& settings, const Connect& connect) {
  const std::vector<int>& islands = layout.host_of_rank;
  if (std::count(islands.begin(), islands.end(), 0) == layout.ranks()) return nullptr;
  return std::make_unique<Remote>(whole, layout, settings, connect);
}

}  // namespace

Context::Context(Session& membership, const Settings& settings, const Connect& connect)
    : whole(membership),
      all_ranks(whole.size()),
      layout(arranged_islands(whole, settings)),
      remote(reach_other_islands(whole, layout, settings, connect)),
      session(remote ? remote->island() : whole),
      rank(session.rank()),
      ranks(session.size()),
      terms(agree_on_terms(*this, settings)),
      bypass_cache_bytes(
          size_t(double(last_level_cache_bytes()) * kBypassCacheShare / terms.ranks_on_machine)),
      reducer(settings.cpu_isa),
      segment(session, terms.geometry),
      bells(segment, rank, is_crowded() || remote) {}

void Context::raise_current_exception() const noexcept {
  try {
    throw;
  } catch (const FaultError& error) {
    whole.raise(error.fault());  // A peer's answer to a request.
  } catch (const Error& error) {
    session.raise(Fault{error.code(), rank, error.what()});
  } catch (...) {
    const int own = whole.rank();
    const std::string who = introduce(own, whole.member(own));
    whole.raise(Fault{ncclSystemError, own, who + " is out of memory"});
  }
}

}  // namespace tutti::host
