#include "schedule/schedule.h"

#include <algorithm>
#include <array>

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

Schedule make_schedule(Algorithm algorithm, Collective kind, const Layout& layout, int rank,
                       int root, int channel) {
  const int ranks = layout.ranks();
  const bool in_range = rank >= 0 && rank < ranks && root >= 0 && root < ranks && channel >= 0;
  if (ranks < 2 || !in_range || !implements(algorithm, kind)) {
    fail(ncclInternalError,
         "rank {}: no {} schedule for {} with {} ranks and root {}; report this as a bug", rank,
         name_of(algorithm), name_of(kind), ranks, root);
  }
  return definition_of(algorithm).schedule({kind, layout, rank, root, channel});
}

int most_remote_peers(Algorithm algorithm, Collective kind, const Layout& layout) {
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
