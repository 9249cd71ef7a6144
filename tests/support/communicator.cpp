#include "support/communicator.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/child.h"
#include "support/must.h"
#include "support/system.h"

namespace tutti::test {
namespace {

// Together. Sees what the library will see with these options.
Team team_for(Worker& worker, const CommunicatorOptions& options) {
  worker.barrier();
  const Environment earlier =
      exchange_environment(worker.leads_process() ? options.settings : Environment{});
  worker.barrier();
  store_text(worker.board().seats[worker.index()].host, host_name());
  Environment settings = settings_in_force();
  worker.barrier();
  exchange_environment(earlier);

  std::vector<std::string> hosts;
  for (int rank = 0; rank < worker.world_size(); ++rank) hosts.push_back(worker.host_of(rank));
  return {options.kind == tuttiKindDefault ? worker.kind() : options.kind, options.blocking,
          options.members.empty() ? worker.living_ranks() : options.members, std::move(hosts),
          std::move(settings)};
}

}  // namespace

ncclResult_t in_group(const std::function<ncclResult_t()>& calls) {
  MUST(ncclGroupStart());
  const ncclResult_t result = calls();
  const ncclResult_t end_result = ncclGroupEnd();
  return result == ncclSuccess || result == ncclInProgress ? end_result : result;
}

Communicator::Communicator(Worker& worker, const CommunicatorOptions& options)
    : Communicator(worker, team_for(worker, options)) {
  note_activity("making a communicator of " + describe());
  worker.barrier();
  const Environment earlier =
      exchange_environment(worker.leads_process() ? options.settings : Environment{});
  worker.barrier();
  ncclUniqueId id{};
  if (worker.drives(members()[0])) MUST(ncclGetUniqueId(&id));
  id = worker.broadcast(id, members()[0]);

  for (Rank& rank : worker.ranks()) {
    if (position_of(rank) >= 0) handles_[rank.number()] = nullptr;
  }
  const ncclResult_t result = for_each_grouped([&](Rank& rank, ncclComm_t) {
    ncclComm_t* handle = &handles_[rank.number()];
    if (options.kind == tuttiKindDefault && blocking() && options.signals == 1) {
      return ncclCommInitRank(handle, size(), id, position_of(rank));
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking() ? 1 : 0;
    config.numRmaSig = options.signals;
    return tuttiCommInitRank(handle, size(), id, position_of(rank), kind(), &config);
  });
  halt_unless_success(result, "making a communicator");
  check_identity();
  worker.barrier();
  exchange_environment(earlier);
  worker.barrier();
}

Communicator::~Communicator() {
  worker_.barrier();
  destroy();
  worker_.barrier();
}

ncclResult_t Communicator::for_each_grouped(const Action& action) {
  const auto calls = [&] {
    for (Rank& rank : worker_.ranks()) {
      if (position_of(rank) < 0) continue;
      rank.enter();
      const ncclResult_t result = action(rank, handle(rank));
      if (result != ncclSuccess && (blocking() || result != ncclInProgress)) return result;
    }
    return ncclSuccess;
  };
  const ncclResult_t result = worker_.ranks().size() > 1 ? in_group(calls) : calls();
  return settle(result == ncclSuccess && !blocking() ? ncclInProgress : result);
}

std::vector<std::unique_ptr<Communicator>> Communicator::split(const std::vector<int>& colors,
                                                               const std::vector<int>& keys) {
  worker_.barrier();
  note_activity("ncclCommSplit");
  std::map<int, ncclComm_t> made;
  const ncclResult_t result = for_each_grouped([&](Rank& rank, ncclComm_t handle) {
    const int position = position_of(rank);
    return ncclCommSplit(handle, colors[position], keys[position], &made[rank.number()], nullptr);
  });
  halt_unless_success(result, "ncclCommSplit");

  for (int i = 0; i < size(); ++i) {
    if (colors[i] != NCCL_SPLIT_NOCOLOR || !worker_.drives(members()[i])) continue;
    EXPECT_EQ(made[members()[i]], nullptr);
  }
  std::vector<std::unique_ptr<Communicator>> children;
  for (const Team& part : divide(colors, keys)) {
    Communicator& child = *children.emplace_back(new Communicator(worker_, part));
    for (const int rank : part.members()) {
      if (worker_.drives(rank)) child.handles_[rank] = made[rank];
    }
    MUST(child.settle(child.async_error()));
    child.check_identity();
  }
  worker_.barrier();
  return children;
}

std::unique_ptr<Communicator> Communicator::adopt(const std::vector<int>& members,
                                                  ncclComm_t handle) {
  std::unique_ptr<Communicator> child(new Communicator(worker_, with_members(members)));
  if (child->position() >= 0) child->handles_[worker_.first_rank().number()] = handle;
  child->check_identity();
  return child;
}

void Communicator::wait() {
  for (Rank& rank : worker_.ranks()) rank.wait_unless([&] { return async_error() != ncclSuccess; });
}

void Communicator::release_streams() {
  if (kind() != tuttiKindDevice || std::exchange(is_revoked_, true)) return;
  MUST(for_each_grouped([](Rank&, ncclComm_t handle) {
    return handle == nullptr ? ncclSuccess : ncclCommRevoke(handle, 0);
  }));
}

void Communicator::end_with(ncclResult_t (*end)(ncclComm_t)) {
  note_activity(end == ncclCommAbort ? "ncclCommAbort" : "ncclCommDestroy");
  for (const auto& [rank, handle] : std::exchange(handles_, {})) {
    // A communicator that has failed may report that once more as it goes.
    ncclResult_t state = ncclSuccess;
    MUST(ncclCommGetAsyncError(handle, &state));
    const ncclResult_t result = end(handle);
    if (result != state || end == ncclCommAbort) {
      halt_unless_success(result, "ending a communicator");
    }
  }
}

void Communicator::check_identity() const {
  for (const auto& [rank, handle] : handles_) {
    int count = -1;
    int position = -1;
    tuttiKind_t given = tuttiKindDefault;
    MUST(ncclCommCount(handle, &count));
    MUST(ncclCommUserRank(handle, &position));
    MUST(tuttiCommKind(handle, &given));
    ASSERT_EQ(count, size());
    ASSERT_EQ(members().at(position), rank);
    ASSERT_EQ(given, kind());
  }
}

}  // namespace tutti::test
