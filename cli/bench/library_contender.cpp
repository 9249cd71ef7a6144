#include "bench/library_contender.h"

#include <algorithm>
#include <cstdlib>

#include "bench/pattern.h"

namespace tutti::cli::bench {

template <typename Action>
void LibraryContender::in_group(bool needs_group, Action action) {
  if (needs_group) nccl_.check(nccl_.ncclGroupStart(), "ncclGroupStart");
  action();
  if (needs_group) nccl_.check(nccl_.ncclGroupEnd(), "ncclGroupEnd");
}

// NVIDIA's kernels stall unless those of all ranks fit on the GPU together. The limit goes through
// the config, because NCCL_MAX_CTAS would hold Tutti back too.
std::optional<int> LibraryContender::block_limit() const {
  const int sharers = crew_.most_ranks_on_a_gpu();
  if (sharers <= 1 || nccl_.is_tutti || nccl_.ncclCommInitRankConfig == nullptr ||
      std::getenv("NCCL_MAX_CTAS") != nullptr) {
    return std::nullopt;
  }
  const int multiprocessors = crew_.roster.front().device.multiprocessors;
  return std::max(multiprocessors / 16 * 16 / sharers, 1);
}

// The hosts of one process take turns with NCCL_HOSTID.
void LibraryContender::on_own_host(const std::function<void()>& action) {
  if (entry_.copies.empty()) return action();
  const int own = crew_.plan.layout.pretended_host_of(crew_.team.member());
  for (int host = 0; host < int(entry_.copies.size()); ++host) {
    crew_.team.barrier();
    if (crew_.team.member() == 0) pretend_host(host);
    crew_.team.barrier();
    if (host == own) action();
  }
  crew_.team.barrier();
}

// NCCL keeps the host name that its first communicator saw, and Tutti reads it at each call.
ncclUniqueId LibraryContender::make_id() {
  const Layout& layout = crew_.plan.layout;
  const int member = crew_.team.member();
  ncclUniqueId id{};
  on_own_host([&] {
    if (!entry_.copies.empty() && member % (layout.threads / layout.pretended_hosts) == 0) {
      ncclComm_t alone = nullptr;
      crew_.ranks.front().device->enter();
      nccl_.check(nccl_.ncclGetUniqueId(&id), "ncclGetUniqueId");
      nccl_.check(nccl_.ncclCommInitRank(&alone, 1, id, 0), "ncclCommInitRank");
      nccl_.check(nccl_.ncclCommDestroy(alone), "ncclCommDestroy");
    }
    if (member == 0) nccl_.check(nccl_.ncclGetUniqueId(&id), "ncclGetUniqueId");
  });
  return crew_.team.gather(id).front();
}

void LibraryContender::connect() {
  const ncclUniqueId id = make_id();
  const int ranks = crew_.plan.layout.ranks();
  const std::optional<int> limit = block_limit();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = limit.value_or(NCCL_CONFIG_UNDEF_INT);
  const auto init = [&](size_t index, LocalRank& own) {
    Arguments& arguments = seats_[index].arguments;
    arguments = {own.rank, own.scratch.get(), own.scratch.get(), ncclSum, {}, own.device->stream()};
    nccl_.check(limit ? nccl_.ncclCommInitRankConfig(&arguments.comm, ranks, id, own.rank, &config)
                      : nccl_.ncclCommInitRank(&arguments.comm, ranks, id, own.rank),
                "ncclCommInitRank");
  };
  in_group(seats_.size() > 1 || !entry_.copies.empty(),
           [&] { on_own_host([&] { crew_.for_each_rank(init); }); });
}

Startup LibraryContender::open() {
  crew_.progress.begin(fmt::format("starting {}", entry_.name));
  Device& device = *crew_.ranks.front().device;
  const auto free_bytes_at_rest = [&] {
    crew_.team.barrier();
    device.enter();
    return double(device.free_gpu_bytes());
  };
  const double free_before = free_bytes_at_rest();
  const Clock::time_point start = crew_.start_together();
  connect();
  crew_.team.barrier();  // A rank's last allocations must not meet another's first kernel.
  // Libraries put off part of their setup until the first call.
  workload_ = {Series{.ranks = crew_.plan.layout.ranks()}, 1, Placement::InPlace};
  enqueue(1);
  crew_.await_devices([&] { check_health(); });
  check_health();

  Startup own{.seconds = seconds_since(start), .block_limit = block_limit().value_or(0)};
  own.gpu_bytes_per_rank = (free_before - free_bytes_at_rest()) /
                           std::max(crew_.ranks_on_gpu_of(crew_.ranks[0].rank), 1);
  crew_.team.barrier();
  own.was_registration_declined = entry_.registration != Registration::None && !register_buffers();
  if (own.was_registration_declined && entry_.puts)
    refuse("{} gives no window to put to", entry_.library.name);
  for (const Startup& other : crew_.team.gather(own)) {
    own.seconds = std::max(own.seconds, other.seconds);
    own.gpu_bytes_per_rank = std::max(own.gpu_bytes_per_rank, other.gpu_bytes_per_rank);
    own.was_registration_declined |= other.was_registration_declined;
  }
  return own;
}

Memory LibraryContender::allocate_registrable() {
  void* memory = nullptr;
  nccl_.check(nccl_.ncclMemAlloc(&memory, crew_.plan.buffer_bytes()), "ncclMemAlloc");
  return {static_cast<std::byte*>(memory), nccl_.ncclMemFree};
}

// False if the library gave no handle, which is how it declines.
bool LibraryContender::register_buffers() {
  crew_.for_each_rank([&](size_t index, LocalRank&) {
    seats_[index].registered = {allocate_registrable(), allocate_registrable()};
  });
  crew_.team.barrier();
  const size_t bytes = crew_.plan.buffer_bytes();
  for (const size_t which : {0, 1}) {
    in_group(seats_.size() > 1, [&] {
      crew_.for_each_rank([&](size_t index, LocalRank&) {
        Seat& seat = seats_[index];
        void* base = (which == 0 ? seat.registered.input : seat.registered.output).get();
        ncclComm_t comm = seat.arguments.comm;
        nccl_.check(entry_.registration == Registration::Local
                        ? nccl_.ncclCommRegister(comm, base, bytes, &seat.handles[which])
                        : nccl_.ncclCommWindowRegister(comm, base, bytes, &seat.windows[which],
                                                       NCCL_WIN_COLL_SYMMETRIC),
                    "registering a buffer");
      });
    });
  }
  return std::all_of(seats_.begin(), seats_.end(),
                     [](const Seat& seat) { return seat.handles[1] || seat.windows[1]; });
}

void LibraryContender::close() {
  crew_.progress.begin(fmt::format("closing {}", entry_.name));
  crew_.team.barrier();
  crew_.for_each_rank([&](size_t index, LocalRank&) {
    Seat& seat = seats_[index];
    ncclComm_t comm = seat.arguments.comm;
    release_op(seat);
    for (void* handle : seat.handles) {
      if (handle) nccl_.check(nccl_.ncclCommDeregister(comm, handle), "ncclCommDeregister");
    }
    for (ncclWindow_t window : seat.windows) {
      if (window) nccl_.check(nccl_.ncclCommWindowDeregister(comm, window), "closing a window");
    }
  });
  crew_.team.barrier();
  crew_.for_each_rank([&](size_t index, LocalRank&) {
    seats_[index].registered = {};
    nccl_.check(nccl_.ncclCommDestroy(seats_[index].arguments.comm), "ncclCommDestroy");
  });
}

const Buffers& LibraryContender::buffers_of(size_t index) const {
  return entry_.registration == Registration::None ? Contender::buffers_of(index)
                                                   : seats_[index].registered;
}

void LibraryContender::release_op(Seat& seat) {
  if (!std::exchange(seat.owns_op, false)) return;
  nccl_.check(nccl_.ncclRedOpDestroy(seat.arguments.op, seat.arguments.comm), "ncclRedOpDestroy");
}

void LibraryContender::select(const Workload& workload) {
  Contender::select(workload);
  const Series& series = workload.series;
  for (size_t index = 0; index < seats_.size(); ++index) {
    Seat& seat = seats_[index];
    Arguments& arguments = seat.arguments;
    release_op(seat);
    arguments.input = input_of(index);
    arguments.output = output_of(index);
    arguments.op = ncclRedOp_t(series.op);
    arguments.window = entry_.puts ? seat.windows[1] : nullptr;
    arguments.window_start = seat.registered.output.get();
    if (series.op != ReduceOp::PreMulSum) continue;
    uint64_t factor = encode(premultiplier_of(arguments.rank), series.type);
    nccl_.check(nccl_.ncclRedOpCreatePreMulSum(&arguments.op, &factor, ncclDataType_t(series.type),
                                               ncclScalarHostImmediate, arguments.comm),
                "ncclRedOpCreatePreMulSum");
    seat.owns_op = true;
  }
}

void LibraryContender::enqueue(int calls) {
  in_group(calls > 1 || seats_.size() > 1, [&] {
    for (int call = 0; call < calls; ++call) {
      for (const Seat& seat : seats_) {
        Arguments arguments = seat.arguments;
        arguments.input += offset_of_call(call);
        arguments.output += offset_of_call(call);
        issue_call(nccl_, workload_, arguments);
      }
    }
  });
}

void LibraryContender::check_health() {
  for (const Seat& seat : seats_) {
    ncclResult_t state = ncclSuccess;
    nccl_.check(nccl_.ncclCommGetAsyncError(seat.arguments.comm, &state), "ncclCommGetAsyncError");
    if (state != ncclInProgress) nccl_.check(state, "the enqueued work");
  }
}

}  // namespace tutti::cli::bench
