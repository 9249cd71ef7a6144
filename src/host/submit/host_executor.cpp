#include "host/submit/host_executor.h"

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "host/host.h"
#include "host/submit/group.h"

namespace tutti::host {
namespace {

void log_terms(const Context& context) {
  constexpr std::array kIsaNames{"", "AVX-512", "AVX2", "portable"};
  const Terms& terms = context.terms;
  const char* reading = terms.kernel_reads ? "on" : "without process_vm_readv, which is refused";
  if (!terms.single_copy) reading = "off";
  log::info(log::Subsystem::Init,
            "rank {}: host executor: {} loops, slots of {} bytes, waits {} first, single copy {}",
            context.whole.rank(), kIsaNames[size_t(context.reducer.isa())],
            terms.geometry.collective_slot_bytes, terms.patience.spins > 0 ? "spin" : "yield",
            reading);
}

}  // namespace

HostExecutor::HostExecutor(Session& session, const Settings& settings, const Connect& connect)
    : lane_(session, settings, connect, statistics()) {
  line_.statistics = &statistics();
  lane_.one_sided().attach(messenger_);
  lane_.context().session.set_observer(this);
}

HostExecutor::~HostExecutor() {
  if (!idle()) stop();
  lane_.context().session.set_observer(nullptr);
}

void HostExecutor::check_buffer(const void* buffer, size_t /*bytes*/, const char* argument,
                                void* /*stream*/) const {
  const driver::MemoryKind kind = probe_.kind_of(buffer);
  if (kind != driver::MemoryKind::Device) return;
  fail(ncclInvalidArgument,
       "rank {}: {} is {}, which a host communicator cannot use; pass host, pinned or managed "
       "memory, or use a device communicator",
       session().rank(), argument, name_of(kind));
}

double HostExecutor::predict_seconds(const Call& call) const noexcept {
  return lane_.tuner().predict_seconds(class_of(call), call.segment_bytes());
}

std::optional<Choice> HostExecutor::choice_for(const Call& call) const noexcept {
  Choice choice = lane_.tuner().plan(call);
  choice.algorithm = lane_.algorithm_for(call).value_or(choice.algorithm);
  return choice;
}

// Ranks that ran ahead may all have returned from calls that do not match.
void HostExecutor::poll() noexcept { lane_.board().look_for_mismatch(); }

bool HostExecutor::idle() noexcept { return line_.is_empty() && !lane_.is_running(); }

void HostExecutor::drain() {
  wait_until_empty_or_failed(*this);
  if (!session().failed()) Group::settling(*this).run();
  if (session().failed()) cancel_calls();
}

void HostExecutor::stop() noexcept {
  unblock_streams(*this);
  cancel_calls();
  end_messages();
}

void HostExecutor::cancel_calls() noexcept {
  cancel_queued(*this);
  lane_.stop();
}

// This needs no call from the peers, so one thread may suspend its ranks one by one.
void HostExecutor::suspend() {
  drain();
  constexpr int kNapsPerReport = 50;
  const auto since = std::chrono::steady_clock::now();
  for (int64_t naps = 1; !session().failed() && !lane_.staging_is_unused(); ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (naps % kNapsPerReport == 0) lane_.report_unfinished_peers(since);
  }
  session().throw_if_failed();
  const Context& context = lane_.context();
  context.segment.suspend(context.rank);
  if (context.remote) context.remote->release_staging();
}

// The pages come back as they are used.
void HostExecutor::resume() {
  while (!lane_.context().segment.try_resume()) {
    session().throw_if_failed();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void HostExecutor::register_buffer(void* buffer, size_t bytes) {
  if (auto& remote = lane_.context().remote) {
    remote->network().register_buffer(static_cast<std::byte*>(buffer), bytes, MemoryPlace::Host,
                                      -1);
  }
}

void HostExecutor::deregister_buffer(void* buffer, size_t bytes) {
  if (auto& remote = lane_.context().remote) {
    remote->network().deregister_buffer(static_cast<std::byte*>(buffer), bytes);
  }
}

MemoryUse HostExecutor::memory_use() const noexcept {
  const Context& context = lane_.context();
  MemoryUse use{context.segment.control_bytes_per_rank(), context.segment.staging_bytes_per_rank()};
  if (context.remote) {
    const Staging staging = context.remote->staging();
    const bool is_pinned = staging.memory != NetworkMemory::Unregistered;
    (is_pinned ? use.persistent_bytes : use.suspendable_bytes) += staging.bytes.size();
  }
  return use;
}

void HostExecutor::on_fault() noexcept {
  lane_.wake();
  messenger_.wake();
}

uint64_t HostExecutor::on_request(int from, std::span<const std::byte> message, Fd fd) {
  // After a fault, a peer may reuse a window that this rank is still reading.
  return session().failed() ? 0 : lane_.peer_memory().answer(from, message, fd);
}

std::unique_ptr<Executor> create_executor(Session& session, const Settings& settings) {
  auto executor = std::make_unique<HostExecutor>(session, settings, connect_islands);
  executor->lane().context().session.barrier();  // Every rank of the island now answers requests.
  log_terms(executor->lane().context());
  return executor;
}

uint64_t post_message(Executor& executor, const MessageRequest& request) {
  return static_cast<HostExecutor&>(executor).messenger().post(request);
}

std::optional<MessageStatus> wait_for_message(Executor& executor, uint64_t message,
                                              std::optional<std::chrono::milliseconds> limit) {
  return static_cast<HostExecutor&>(executor).messenger().wait(message, limit);
}

void cancel_message(Executor& executor, uint64_t message) {
  static_cast<HostExecutor&>(executor).messenger().cancel(message);
}

Executor* submit(std::span<const Task> tasks) {
  bool is_queued = false;
  bool only_transfers = !tasks.empty();
  for (const Task& task : tasks) {
    only_transfers &= is_point_to_point(task.call.kind) && !task.call.is_one_sided() &&
                      task.executor == tasks[0].executor;
    is_queued |= names_a_stream(task.call.stream) || !HostExecutor::of(task).line().is_empty();
  }
  if (is_queued) return enqueue(tasks);
  if (only_transfers) return Group::run_transfers(tasks);
  if (tasks.size() == 1 && !tasks[0].call.is_one_sided()) return Group::run_alone(tasks[0]);
  record_calls(tasks);
  return Group(tasks).run();
}

}  // namespace tutti::host
