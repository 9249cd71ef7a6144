#include "schedule/schedule.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "schedule/algorithms.h"

namespace tutti {
namespace {

struct CatalogEntry {
  const char* name;
  const algorithms::Definition& definition;
};

#define TUTTI_ENTRY(name) CatalogEntry{#name, algorithms::k##name},
constexpr std::array kCatalog{TUTTI_FOR_EACH_ALGORITHM(TUTTI_ENTRY)};
#undef TUTTI_ENTRY

const algorithms::Definition& definition_of(Algorithm algorithm) noexcept {
  return kCatalog[size_t(algorithm)].definition;
}

Layout by_real_hosts(Layout layout) {
  if (!layout.real_host_of_rank.empty())
    layout.host_of_rank = std::exchange(layout.real_host_of_rank, {});
  return layout;
}

// A schedule does not say how its messages travel, so that of the real hosts serves.
bool follows_real_hosts(Algorithm algorithm, Collective kind, const Layout& layout) {
  return !layout.real_host_of_rank.empty() && pattern_of(kind).reduces &&
         keeps_order(algorithm, layout);
}

}  // namespace

const char* name_of(Algorithm algorithm) noexcept { return kCatalog[size_t(algorithm)].name; }

const AlgorithmTraits& traits_of(Algorithm algorithm) noexcept {
  return definition_of(algorithm).traits;
}

bool implements(Algorithm algorithm, Collective kind) noexcept {
  return (definition_of(algorithm).collectives & algorithms::set_of(kind)) != 0;
}

bool keeps_order(Algorithm algorithm, const JobShape& shape) noexcept {
  return definition_of(algorithm).keeps_order(shape);
}

bool keeps_order(Algorithm algorithm, const Layout& layout) {
  return keeps_order(algorithm, shape_of(by_real_hosts(layout)));
}

Schedule make_schedule(Algorithm algorithm, Collective kind, const Layout& layout, int rank,
                       int root, int channel) {
  const int ranks = layout.ranks();
  const bool in_range = rank >= 0 && rank < ranks && root >= 0 && root < ranks && channel >= 0;
  if (ranks < 2 || !in_range || !implements(algorithm, kind)) {
    fail(ncclInternalError,
         "rank {}: no {} schedule for {} with {} ranks and root {}; report this as a bug", rank,
         name_of(algorithm), name_of(kind), ranks, root);
  }
  if (follows_real_hosts(algorithm, kind, layout)) {
    return make_schedule(algorithm, kind, by_real_hosts(layout), rank, root, channel);
  }
  return definition_of(algorithm).schedule({kind, layout, rank, root, channel});
}

int most_remote_peers(Algorithm algorithm, Collective kind, const Layout& layout) {
  if (follows_real_hosts(algorithm, kind, layout)) {
    const Layout real = by_real_hosts(layout);
    return std::min(layout.ranks() - 1,
                    most_remote_peers(algorithm, kind, real) + shape_of(real).ranks_per_host - 1);
  }
  const algorithms::Hosts hosts = algorithms::group_by_host(layout);
  const int everyone = layout.ranks() - int(algorithms::fewest_ranks(hosts));
  return std::min(everyone, definition_of(algorithm).most_remote_peers(kind, hosts));
}

SliceProfile profile_of(const JobShape& shape, Algorithm algorithm, Collective kind,
                        size_t segment_bytes, int channels) noexcept {
  SliceProfile profile = definition_of(algorithm).profile({shape, kind, channels});
  // An empty part sends nothing. But in a large job, a small call must not win by that and leave
  // one owner with a connection to every rank or host.
  constexpr double kMostHandledByLoneOwner = 64;
  if (profile.has_owners && profile.busiest.handled > kMostHandledByLoneOwner) return profile;
  const size_t bytes = std::max<size_t>(segment_bytes, 1);
  const size_t stride = part_of(bytes, size_t(profile.parts), 0).bytes;
  const double filled = double(divide_up(bytes, stride)) / profile.parts;
  profile.sent_by_mean_host *= filled;
  if (profile.has_owners) {
    profile.path.handled *= (1 + filled) / 2;
    profile.busiest.handled *= (1 + filled) / 2;
  }
  return profile;
}

}  // namespace tutti
