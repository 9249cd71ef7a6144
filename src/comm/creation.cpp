#include "comm/creation.h"

#include <algorithm>

#include "comm/appointment.h"
#include "comm/group.h"
#include "comm/handle.h"
#include "control/session/attendance.h"

namespace tutti::comm {
namespace {

void check_size(int size, int limit) {
  if (size < 1 || size > limit) {
    fail(ncclInvalidArgument, "a communicator of {} ranks is outside 1 to {}", size, limit);
  }
}

void check_rank(int rank, int size) {
  check_size(size, kMaxRanks);
  if (rank < 0 || rank >= size) {
    fail(ncclInvalidArgument,
         "rank {}: outside a communicator of {} ranks; give each caller its own rank from 0 to {}",
         rank, size, size - 1);
  }
}

auto excuse_for(const ncclUniqueId& id, int rank, int size) {
  return [=](const Settings& settings, const Error& error) {
    decline_invitation(id, rank, size, settings, error, "init");
  };
}

Job joining(const char* call, Setup setup, ncclComm_t* result, std::span<const ncclUniqueId> ids,
            int rank, int size, const std::shared_ptr<Appointment>& appointment) {
  auto work = [=, own_ids = std::vector(ids.begin(), ids.end())](Communicator& comm,
                                                                 Meeting& meeting) {
    appointment->keep();
    comm.establish(join(own_ids, rank, size, comm.setup().settings, meeting.cancellation()),
                   meeting, call);
  };
  return starting(std::move(setup), result, std::move(work));
}

// Makes a session from the parent's, or null for a rank that is left out.
using Derive =
    std::function<std::unique_ptr<Membership>(Communicator&, const Settings&, const Cancellation&)>;

void require_parent(const Communicator& parent) {
  parent.require_settled();
  if (parent.is(Communicator::Finalized)) {
    parent.refuse(ncclInvalidUsage, "the communicator is finalized; destroy it");
  }
}

// As in NCCL, the parent is the one to poll, and the new handle appears only when it is ready.
Job deriving(const char* call, const Communicator& parent, ncclComm_t* result,
             const ncclConfig_t* config, Derive derive, bool shrinks) {
  require_parent(parent);
  Setup setup = derive_setup(parent.setup(), config);
  Settings settings = setup.settings;
  NewHandle created = result == nullptr ? NewHandle() : NewHandle(std::move(setup), result);
  auto work = [call, shrinks, settings = std::move(settings), derive = std::move(derive),
               child = created.get()](Communicator& comm, Meeting& meeting) {
    auto session = derive(comm, settings, meeting.cancellation());
    try {
      if (session) Visit(child)->establish(std::move(session), meeting, call);
    } catch (const FaultError&) {
      if (shrinks) comm.session().note_failed_shrink();
      throw;
    }
  };
  return {parent.handle(), mode_of(parent.setup()), std::move(work), std::move(created)};
}

void check_excluded(const Communicator& parent, std::span<const int> excluded) {
  for (const int rank : excluded) {
    if (rank < 0 || rank >= parent.size()) {
      parent.refuse(ncclInvalidArgument, "excluded rank {} is outside 0 to {}", rank,
                    parent.size() - 1);
    }
    if (rank == parent.rank()) {
      parent.refuse(ncclInvalidArgument, "it excludes itself; only the ranks that stay call this");
    }
  }
}

}  // namespace

ncclResult_t init_rank(const char* call, ncclComm_t* result, std::span<const ncclUniqueId> ids,
                       int rank, int size, int kind, const ncclConfig_t* config) {
  return with_appointment(excuse_for(ids.front(), rank, size), [&](const auto& appointment) {
    check_rank(rank, size);
    Setup setup = prepare_setup(checked_kind(kind), config);
    return schedule_job(joining(call, std::move(setup), result, ids, rank, size, appointment));
  });
}

ncclResult_t init_all(const char* call, ncclComm_t* results, int size, const int* devices,
                      tuttiKind_t kind, const ncclConfig_t* config) {
  check_size(size, kMaxRanksAtOnce);
  for (int rank = 0; rank < size; ++rank) store_handle(results + rank, nullptr);
  std::vector<Setup> setups;
  for (int rank = 0; rank < size; ++rank) {
    setups.push_back(prepare_setup(kind, config, devices == nullptr ? rank : devices[rank]));
    setups.back().settings.comm_id.clear();  // These ranks are all here, wherever that points.
  }
  const ncclUniqueId id = make_unique_id(setups.front().settings);
  // Nobody else waits for these ranks, but an id that is never used would keep its listener open.
  const auto use_up_id = [id](const Settings& settings, const Error& error) {
    decline_invitation(id, 0, 1, settings, Error(ncclSystemError, error.what()), "init");
  };
  return with_appointment(use_up_id, [&](const auto& appointment) {
    std::vector<Job> jobs;
    jobs.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      jobs.push_back(joining(call, std::move(setups[rank]), results + rank, {&id, 1}, rank, size,
                             appointment));
    }
    return schedule_jobs(std::move(jobs));
  });
}

ncclResult_t split(ncclComm_t parent, int color, int key, ncclComm_t* result,
                   const ncclConfig_t* config) {
  auto derive = [=](Communicator& comm, const Settings& settings, const Cancellation& stop) {
    return comm.session().split(color, key, settings, stop);
  };
  Job job = deriving("ncclCommSplit", *Visit(parent),
                     color == NCCL_SPLIT_NOCOLOR ? nullptr : result, config, derive, false);
  return schedule_job(std::move(job));
}

ncclResult_t shrink(ncclComm_t parent, std::span<int> excluded, ncclComm_t* result,
                    const ncclConfig_t* config, int flags) {
  if ((flags & ~NCCL_SHRINK_ABORT) != 0) {
    fail(ncclInvalidArgument, "shrinkFlags is {}; give NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT",
         flags);
  }
  const Visit old(parent);
  old->require_started();
  check_excluded(*old, excluded);
  if (!std::is_sorted(excluded.begin(), excluded.end())) {
    std::sort(excluded.begin(), excluded.end());
  }
  auto derive = [flags, ranks = std::vector(excluded.begin(), excluded.end())](
                    Communicator& comm, const Settings& settings, const Cancellation& stop) {
    if (flags == NCCL_SHRINK_ABORT) comm.stop();
    auto session = comm.session().shrink(ranks, settings, stop);
    // A non-blocking program polls the parent to learn how the shrink went.
    if (!comm.setup().blocking() && comm.session().failed()) comm.set(Communicator::Retired);
    return session;
  };
  Job job = deriving("ncclCommShrink", *old, result, config, std::move(derive), true);
  if (flags == NCCL_SHRINK_ABORT) old->revoke();
  return schedule_job(std::move(job));
}

ncclUniqueId make_growth_id(ncclComm_t parent) {
  const Turn comm(parent);
  comm->require_settled();
  const Settings settings = current_settings();
  if (!settings.comm_id.empty()) {
    comm->refuse(ncclInvalidUsage, "NCCL_COMM_ID fixes the only id there is; unset it to grow");
  }
  return comm->growth_id().emplace(make_unique_id(settings));
}

ncclResult_t grow(ncclComm_t parent, int size, const ncclUniqueId* id, ncclComm_t* result,
                  const ncclConfig_t* config) {
  check_size(size, kMaxRanks);
  std::optional<ncclUniqueId> known;
  Setup setup;
  {
    const Turn old(parent);
    require_parent(*old);
    if (size <= old->size()) {
      old->refuse(ncclInvalidArgument, "nRanks is {}; give the new total, above the present {}",
                  size, old->size());
    }
    setup = derive_setup(old->setup(), config);
    known = std::exchange(old->growth_id(), std::nullopt);  // Its maker need not pass it.
  }
  if (id != nullptr) known = *id;
  auto work = [=](Communicator& comm, Meeting& meeting) {
    const Visit old(parent);
    const Communicator::Attendance attendance(*old, meeting);
    comm.establish(old->session().grow(known ? &*known : nullptr, size, comm.setup().settings,
                                       meeting.cancellation()),
                   meeting, "ncclCommGrow");
  };
  return schedule_job(starting(std::move(setup), result, work));
}

ncclResult_t join_growth(const ncclUniqueId& id, int rank, int size, ncclComm_t* result,
                         const ncclConfig_t* config) {
  return with_appointment(excuse_for(id, rank, size), [&](const auto& appointment) {
    check_rank(rank, size);
    Setup setup = prepare_setup(tuttiKindDefault, config);
    setup.may_become_host = setup.settings.device == DeviceChoice::Auto;
    return schedule_job(
        joining("ncclCommGrow", std::move(setup), result, {&id, 1}, rank, size, appointment));
  });
}

}  // namespace tutti::comm
