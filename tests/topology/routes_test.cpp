#include "topology/routes.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "machines.h"
#include "topology/formats.h"
#include "topology/nearest.h"

namespace tutti::topology::routes_test {
namespace {

using made_up::gpu_id;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

Machine machine_with(const std::function<int(int, int)>& links) {
  Machine machine = parse_topology(made_up::eight_gpus(links));
  machine.knows_nvlinks = true;
  return machine;
}

HostRoutes routes_of(const Machine& machine, const std::vector<int>& gpus, bool among_hosts = false,
                     const Settings& settings = {}) {
  std::vector<std::string> ids(gpus.size());
  std::transform(gpus.begin(), gpus.end(), ids.begin(), gpu_id);
  return plan_routes(machine, ids, settings, among_hosts);
}

std::vector<int> numbers_below(size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::map<Path, int> hops_of(const HostRoutes& routes, const std::vector<int>& ring) {
  std::map<Path, int> hops;
  for (size_t i = 0; i < ring.size(); ++i)
    ++hops[routes.access[ring[i]][ring[(i + 1) % ring.size()]].path];
  return hops;
}

TEST(Routes, APcieRingCrossesEachLinkOnceWhateverTheRankOrder) {
  const HostRoutes routes = routes_of(machine_with(made_up::no_links), {5, 0, 7, 2, 4, 1, 6, 3});
  EXPECT_EQ(routes.wiring, Wiring::Pcie);
  EXPECT_FALSE(routes.peers_use_nvlink);
  ASSERT_EQ(routes.rings.size(), 1U);
  EXPECT_EQ(hops_of(routes, routes.rings[0]),
            (std::map<Path, int>{{Path::Pix, 4}, {Path::Phb, 2}, {Path::Sys, 2}}));
  EXPECT_EQ(routes.access[0][4].staged_because, nullptr);
  EXPECT_THAT(routes.access[0][2].staged_because, HasSubstr("through a CPU"));
}

TEST(Routes, RingsFillEveryLinkOfAPartialMesh) {
  const HostRoutes routes = routes_of(machine_with(made_up::cube_mesh), numbers_below(8));
  EXPECT_EQ(routes.wiring, Wiring::PartialMesh);
  EXPECT_TRUE(routes.peers_use_nvlink);
  int uses[8][8] = {};
  for (const std::vector<int>& ring : routes.rings) {
    for (size_t i = 0; i < 8; ++i) ++uses[ring[i]][ring[(i + 1) % 8]];
  }
  for (int a = 0; a < 8; ++a) {
    for (int b = 0; b < 8; ++b) EXPECT_EQ(uses[a][b], a == b ? 0 : made_up::cube_mesh(a, b));
  }
  EXPECT_EQ(routes_of(machine_with(made_up::cube_mesh), {0, 1, 2, 3}).wiring, Wiring::Full);
}

TEST(Routes, AmongHostsRingsTakeTurnsAtNicsAndRanks) {
  for (const auto links : {made_up::no_links, made_up::cube_mesh}) {
    const HostRoutes routes = routes_of(machine_with(links), numbers_below(8), true);
    ASSERT_EQ(routes.rings.size(), size_t{kMostRings});
    EXPECT_EQ(routes.nics, 4);
    std::set<std::string> nics;
    std::set<int> ranks;
    for (int ring = 0; ring < 8; ++ring) {
      const int exit = routes.rings[ring].back();
      EXPECT_EQ(routes.nic_of_rank[exit], made_up::nic_id(exit / 2));
      EXPECT_EQ(ring_on_host(routes, ring, 1).front(), exit);
      if (ring < 4) nics.insert(routes.nic_of_rank[exit]);
      ranks.insert(exit);
    }
    EXPECT_EQ(nics.size(), 4U);
    EXPECT_EQ(ranks.size(), 8U);
  }
}

TEST(Routes, P2pLevelAndTheDriverDecideWhoIsStaged) {
  Machine machine = machine_with([](int a, int b) { return int((a ^ b) == 2); });
  machine.devices[gpu_id(3)].refused_peers = {gpu_id(0)};
  const auto reached_from_first = [&](std::optional<PathLevel> level) {
    Settings settings;
    settings.p2p_level = level;
    const HostRoutes routes = routes_of(machine, numbers_below(5), false, settings);
    std::string reached;
    for (const Access& access : routes.access[0]) reached += access.staged_because ? '.' : 'x';
    return reached;
  };
  EXPECT_EQ(reached_from_first(std::nullopt), "xxx..");
  EXPECT_EQ(reached_from_first(PathLevel::Loc), "x....");
  EXPECT_EQ(reached_from_first(PathLevel::Nvl), "x.x..");
  EXPECT_EQ(reached_from_first(PathLevel::Pix), "xxx..");
  EXPECT_EQ(reached_from_first(PathLevel::Sys), "xxx.x");
}

TEST(Routes, PeersGoThroughACpuOnlyAsALonePairOnAmd) {
  Machine machine = machine_with(made_up::no_links);
  const auto is_direct = [&](const std::vector<int>& gpus, const Settings& settings = {}) {
    return routes_of(machine, gpus, false, settings).access[0][1].staged_because == nullptr;
  };
  Settings anywhere;
  anywhere.p2p_level = PathLevel::Sys;
  for (const bool knows_nvlinks : {true, false}) {
    for (const std::string vendor : {"AuthenticAMD", "GenuineIntel", "arm64", ""}) {
      SCOPED_TRACE(vendor);
      machine.knows_nvlinks = knows_nvlinks;
      machine.cpu_vendor = vendor;
      const bool is_amd = vendor == "AuthenticAMD";
      EXPECT_TRUE(is_direct({0, 1, 7}));
      EXPECT_EQ(is_direct({0, 2}), is_amd);
      EXPECT_EQ(is_direct({0, 7, 7}), is_amd);
      EXPECT_FALSE(is_direct({0, 7, 1}));
      EXPECT_FALSE(is_direct({20, 21, 22}));  // GPUs that the machine does not list.
      EXPECT_TRUE(is_direct({0, 7, 1}, anywhere));
      EXPECT_TRUE(is_direct({20, 21, 22}, anywhere));
    }
  }
}

TEST(Routes, RingsVisitEveryRankOnSeededMeshesAndUseOnlyNvlinksIfTheyCan) {
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    const uint64_t present = uint64_t{random()} << 32 | random();
    const auto links = [&](int a, int b) {
      return int(present >> (8 * std::min(a, b) + std::max(a, b)) & 1);
    };
    std::vector<int> gpus = numbers_below(8);
    std::shuffle(gpus.begin(), gpus.end(), random);
    gpus.resize(3 + random() % 4);
    std::vector<int> order = gpus;
    std::sort(order.begin(), order.end());
    bool has_cycle = false;
    do {
      has_cycle |=
          links(order.back(), order[0]) &&
          std::adjacent_find(order.begin(), order.end(), std::not_fn(links)) == order.end();
    } while (std::next_permutation(order.begin(), order.end()));

    gpus.push_back(gpus[0]);  // Two ranks share a GPU.
    const HostRoutes routes = routes_of(machine_with(links), gpus, round % 2 == 0);
    for (const std::vector<int>& ring : routes.rings) {
      EXPECT_THAT(ring, UnorderedElementsAreArray(numbers_below(gpus.size())));
      EXPECT_EQ(hops_of(routes, ring)[Path::Loc], 1);
      EXPECT_EQ(hops_of(routes, ring)[Path::Nvl] == int(order.size()), has_cycle) << round;
    }
  }
}

TEST(NearestNics, GpusThatShareCardsStartAtDifferentOnes) {
  const Machine machine = machine_with(made_up::no_links);
  const std::vector<std::string> far{made_up::nic_id(2), "", made_up::nic_id(3)};
  EXPECT_THAT(nearest_among(machine, gpu_id(6), far).indices, ElementsAre(2));
  EXPECT_EQ(nearest_among(machine, gpu_id(6), far).path, Path::Pix);
  const std::vector<std::string> ports{made_up::nic_id(0), made_up::nic_id(0)};
  EXPECT_THAT(nearest_among(machine, gpu_id(0), ports).indices, ElementsAre(0, 1));
  EXPECT_THAT(nearest_among(machine, gpu_id(1), ports).indices, ElementsAre(1, 0));
  EXPECT_THAT(nearest_nics("", far, {}).indices, ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace tutti::topology::routes_test
