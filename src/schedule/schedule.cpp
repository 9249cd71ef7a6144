#include "schedule/schedule.h"

#include <array>

#include "base/error.h"
#include "schedule/algorithms.h"

namespace tutti {
namespace {

template <typename... Kinds>
constexpr unsigned set_of(Kinds... kinds) noexcept {
  return ((1U << unsigned(kinds)) | ...);
}

struct CatalogEntry {
  const char* name;
  Schedule (*plan)(const algorithms::Request&);
  unsigned collectives;
};

// In the order of Algorithm.
constexpr std::array<CatalogEntry, kAlgorithmCount> kCatalog = [] {
  using enum Collective;
  constexpr unsigned kAll = (1U << kScheduledCollectiveCount) - 1;
  return std::array<CatalogEntry, kAlgorithmCount>{{
      {"OneShot", algorithms::one_shot, kAll},
      {"Direct", algorithms::direct, kAll},
      {"Ring", algorithms::ring, set_of(AllReduce, ReduceScatter, AllGather, Broadcast, Reduce)},
      {"Tree", algorithms::tree, set_of(AllReduce, Broadcast, Reduce)},
      {"Hierarchical", algorithms::hierarchical,
       set_of(AllReduce, ReduceScatter, AllGather, Broadcast, Reduce)},
      {"Butterfly", algorithms::butterfly, set_of(AllReduce)},
  }};
}();

}  // namespace

const char* name_of(Algorithm algorithm) noexcept { return kCatalog[size_t(algorithm)].name; }

bool implements(Algorithm algorithm, Collective kind) noexcept {
  return (kCatalog[size_t(algorithm)].collectives & set_of(kind)) != 0;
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
  return kCatalog[size_t(algorithm)].plan({kind, layout, rank, root, channel});
}

}  // namespace tutti
