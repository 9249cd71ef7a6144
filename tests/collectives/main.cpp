// Turns every scenario into a GoogleTest test for each of its placements.
#include <fmt/core.h>

#include <cstdlib>
#include <deque>
#include <optional>

#include "collectives/scenario.h"
#include "support/programs.h"
#include "support/side_by_side.h"
#include "support/world.h"

namespace tutti::test {
namespace {

struct Layout {
  uint32_t id;
  const char* name;
  int processes;
  int threads_per_process;
  int ranks_per_thread;
  double host_share;
  double gpu_share;           // 0 leaves the layout out.
  double spinning_gpu_share;  // With TUTTI_GPU_WAIT=kernel, where a call costs whole time slices.
  std::vector<int> hosts = {};
  Environment environment = {};

  bool spans_hosts() const { return (id & (kEveryNet | kNet8 | kNet11)) != 0; }
};

constexpr uint32_t kVerbsScenarios = kEveryNet | kProcesses4 | kNetVerbs4;
const Environment usual_queues{{"CUDA_DEVICE_MAX_CONNECTIONS", ""}};
const Environment no_shared_memory{{"NCCL_SHM_DISABLE", "1"}, {"NCCL_P2P_DISABLE", "1"}};

const std::vector<Layout> layouts{
    {kThreads2, "Threads2", 1, 2, 1, 0.6, 1, 0.05},
    {kThreads5, "Threads5", 1, 5, 1, 0.5, 0.7, 0.05},
    {kGrouped3, "Grouped3", 1, 1, 3, 0.4, 0.5, 0.05},
    {kProcesses2, "Processes2", 2, 1, 1, 1, 0.7, 0.2},
    {kProcesses4, "Processes4", 4, 1, 1, 0.6, 0.35, 0.03},
    {kMixed8, "Mixed8", 2, 2, 2, 0.2, 0.2, 0.04},
    {kBareThreads8, "BareThreads8", 1, 8, 1, 0.3, 0.3, 0.05, {}, usual_queues},
    {kBareProcesses8, "BareProcesses8", 8, 1, 1, 0.3, 0.15, 0.01, {}, usual_queues},
    {kBareThreads64, "BareThreads64", 1, 64, 1, 0.1, 0.1, 0.02, {}, usual_queues},
    {kProcesses16, "Processes16", 16, 1, 1, 0.1, 0, 0},
    {kMixed64, "Mixed64", 4, 4, 4, 0.1, 0, 0},
    {kEveryNet | kProcesses2, "Net2x1", 2, 1, 1, 0.3, 0.1, 0.02, {0, 1}},
    {kEveryNet | kProcesses4, "Net2x2", 4, 1, 1, 0.2, 0.04, 0.01, {0, 0, 1, 1}},
    {kEveryNet, "NetUneven6", 6, 1, 1, 0.12, 0.02, 0.01, {0, 1, 2, 1, 2, 1}},
    {kEveryNet, "Net5x1", 5, 1, 1, 0.08, 0, 0, {0, 1, 2, 3, 4}},
    {kEveryNet, "NetThreads2x3", 2, 3, 1, 0.08, 0.04, 0.01, {0, 1}},
    {kEveryNet, "NetGrouped2x2", 2, 1, 2, 0.08, 0.03, 0.01, {0, 1}},
    {kEveryNet, "NetNoShm3", 1, 3, 1, 0.08, 0.1, 0.02, {}, no_shared_memory},
    {kEveryNet, "NetPlugin4", 4, 1, 1, 0.08, 0.02, 0.01, {0, 1, 2, 1}, with_plugin()},
    {kVerbsScenarios, "NetVerbs4", 4, 1, 1, 0.08, 0.02, 0.01, {0, 1, 2, 1}, with_verbs()},
    {kNet8, "Net8", 8, 1, 1, 0.1, 0.02, 0.01, {0, 1, 2, 1, 0, 3, 1, 2}},
    {kNet11, "Net11x2", 11, 2, 1, 0.04, 0, 0, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}},
};

struct Scenario {
  const char* name;
  uint32_t where;
  Body body;
  const char* file;
  int line;
};

std::vector<Scenario>& scenarios() {
  static std::vector<Scenario> all;
  return all;
}

// The tests of one placement, and the world that they share.
struct Suite {
  std::string name;
  Placement placement;
  int breakdowns = 0;
};

class ScenarioTest : public testing::Test {
 public:
  ScenarioTest(Suite& suite, const Scenario& scenario) : suite_(suite), scenario_(scenario) {}
  static void TearDownTestSuite() { world.reset(); }

 private:
  void TestBody() override {
    if (suite_.placement.on_gpu() && gpu_count() == 0) {
      GTEST_SKIP() << (TUTTI_HAS_CUDA ? "This machine has no GPU." : "This build has no CUDA.");
    }
    if ((scenario_.where & kFullOnly) != 0 && !options().full) {
      GTEST_SKIP() << "Set TUTTI_TEST_FULL=1 to run it.";
    }
    ASSERT_LE(suite_.breakdowns, options().restarts) << "Not run: too many worlds have broken.";

    const int needed = (scenario_.where & kDeadly) != 0 ? 4 : suite_.placement.workers();
    if (!world || world->broken() || world->living_workers() < needed) {
      world.emplace(suite_.placement);
    }
    world->run(scenario_.body);
    if (world->broken()) ++suite_.breakdowns;
  }

  static inline std::optional<World> world;
  Suite& suite_;
  const Scenario& scenario_;
};

Suite make_suite(const Layout& layout, bool on_gpu) {
  const char* wait = std::getenv("TUTTI_GPU_WAIT");
  const bool spinning = wait != nullptr && std::string_view(wait) == "kernel" && gpu_count() == 1;
  const double gpu_share = spinning ? layout.spinning_gpu_share : layout.gpu_share;
  const double share =
      options().full ? 1 : (on_gpu ? gpu_share : layout.host_share) * options().share;
  const Placement placement{on_gpu ? tuttiKindDevice : tuttiKindHost,
                            layout.processes,
                            layout.threads_per_process,
                            layout.ranks_per_thread,
                            share,
                            layout.environment,
                            layout.hosts,
                            [&layout](int process) {
                              if (!layout.hosts.empty())
                                take_rdma_ports_of_host(layout.hosts[size_t(process)]);
                            }};
  return {fmt::format("{}_{}", on_gpu ? "Gpu" : "Host", layout.name), placement};
}

void register_suite(Suite& suite, const Layout& layout) {
  const bool on_gpu = suite.placement.on_gpu();
  for (const Scenario& scenario : scenarios()) {
    if ((scenario.where & layout.id) == 0) continue;
    if ((scenario.where & (on_gpu ? kHostOnly : kGpuOnly)) != 0) continue;
    if ((scenario.where & kOneHost) != 0 && layout.spans_hosts()) continue;
    // One skipped test per suite says enough.
    const bool stands_in = on_gpu && gpu_count() == 0;
    testing::RegisterTest(suite.name.c_str(), stands_in ? "Everything" : scenario.name, nullptr,
                          nullptr, scenario.file, scenario.line,
                          [&suite, &scenario] { return new ScenarioTest(suite, scenario); });
    if (stands_in) return;
  }
}

void register_scenarios() {
  const auto order = [](const Scenario& scenario) {
    return std::tuple(scenario.where & (kFault | kDeadly), std::string_view(scenario.file),
                      scenario.line);
  };
  std::sort(scenarios().begin(), scenarios().end(),
            [&](const Scenario& a, const Scenario& b) { return order(a) < order(b); });

  static std::deque<Suite> suites;
  for (const bool on_gpu : {false, true}) {
    for (const Layout& layout : layouts) {
      if (on_gpu && layout.gpu_share == 0) continue;
      register_suite(suites.emplace_back(make_suite(layout, on_gpu)), layout);
    }
  }
}

}  // namespace

bool add_scenario(const char* name, uint32_t where, void (*body)(Worker&), const char* file,
                  int line) {
  const auto play = [=](Worker& worker) {
    // A test's cases do not depend on which tests ran before it.
    const size_t name_hash = std::hash<std::string_view>()(name);
    worker.random() = Random(options().seed + name_hash,
                             worker.placement().ranks() * 100 + worker.placement().processes);
    if ((where & (kFault | kDeadly)) != 0) worker.drop_everyone();
    body(worker);
  };
  scenarios().push_back({name, where, play, file, line});
  return true;
}

}  // namespace tutti::test

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  tutti::test::register_scenarios();
  return tutti::test::run_suites_side_by_side(3, 1);
}
