#include "transport/verbs/card.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"
#include "base/standard_descriptors.h"
#include "transport/verbs/queue_pair.h"

namespace tutti::verbs {

PortOffer Card::offer() const {
  PortOffer own{.gid = port.address.gid,
                .rail = port.rail,
                .lid = port.attributes.lid,
                .mtu = uint8_t(port.attributes.active_mtu),
                .is_roce = port.is_roce(),
                .is_usable = port.is_usable(),
                .is_near = is_near};
  port.name().copy(own.name.data(), own.name.size());
  return own;
}

void Card::refresh(const Settings& settings) {
  const uint64_t changes = port.device->count_changes();
  if (std::exchange(changes_seen_, changes) == changes) return;
  const bool was_usable = port.is_usable();
  const Gid old_address = port.address.gid;
  port.refresh(settings);
  if (!port.is_usable()) {
    usable_since.reset();
  } else if (!was_usable || port.address.gid != old_address) {  // An address may come back late.
    usable_since = std::chrono::steady_clock::now();
  }
}

ibv_pd* Card::domain() {
  if (!domain_) domain_ = {library().alloc_pd(port.device->context()), {library().dealloc_pd}};
  if (!domain_) fail_with_errno("making a protection domain on " + port.name());
  return domain_.get();
}

// Each is four times as large as the last, so that few need polling.
void Card::add_queue() {
  constexpr int kFirstEntries = 4096;
  ibv_context* const context = port.device->context();
  if (!channel_) {
    const StandardDescriptorGuard guard;
    channel_ = {library().create_comp_channel(context), {library().destroy_comp_channel}};
    if (!channel_) fail_with_errno("making a completion channel on " + port.name());
    make_nonblocking(channel_->fd);
  }
  const int entries = std::min(kFirstEntries << std::min<size_t>(2 * queues_.size(), 6),
                               port.device->attributes.max_cqe);
  Handle<ibv_cq> queue(library().create_cq(context, entries, nullptr, channel_.get(), 0),
                       {library().destroy_cq});
  if (!queue) fail_on_card("making a completion queue", port);
  queues_.push_back({std::move(queue)});
}

Card::Seat Card::seat(QueuePair& owner, int completions) {
  const auto has_room = [&](const CompletionQueue& queue) {
    return queue.taken + completions <= queue.handle->cqe;
  };
  if (std::none_of(queues_.begin(), queues_.end(), has_room)) add_queue();
  const auto queue = std::find_if(queues_.begin(), queues_.end(), has_room);
  if (queue == queues_.end()) fail(ncclSystemError, "{} has too small queues", port.name());
  owners_.push_back(&owner);
  queue->taken += completions;
  return {queue->handle.get(), uint32_t(owners_.size() - 1)};
}

void Card::vacate(Seat seat, int completions) noexcept {
  owners_[seat.id] = nullptr;
  for (CompletionQueue& queue : queues_) {
    if (queue.handle.get() == seat.queue) queue.taken -= completions;
  }
}

bool Card::poll() noexcept {
  bool found = false;
  std::array<ibv_wc, 16> batch;
  for (const CompletionQueue& queue : queues_) {
    for (int count = int(batch.size()); count == int(batch.size());) {
      count = ibv_poll_cq(queue.handle.get(), int(batch.size()), batch.data());
      for (const ibv_wc& completion : std::span(batch).first(size_t(std::max(count, 0)))) {
        if (QueuePair* owner = owners_[completion.wr_id >> 32]) owner->complete(completion);
        found = true;
      }
    }
  }
  return found;
}

int Card::arm() noexcept {
  for (CompletionQueue& queue : queues_) {
    if (!queue.is_armed) queue.is_armed = ibv_req_notify_cq(queue.handle.get(), 0) == 0;
  }
  return queues_.empty() ? -1 : channel_->fd;
}

void Card::take_events() noexcept {
  ibv_cq* fired = nullptr;
  void* unused = nullptr;
  if (library().get_cq_event(channel_.get(), &fired, &unused) != 0) return;
  library().ack_cq_events(fired, 1);
  for (CompletionQueue& queue : queues_) queue.is_armed &= queue.handle.get() != fired;
}

void fail_on_card(std::string_view action, const Port& port) {
  const int error = errno;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string doing = fmt::format("{} on {}", action, port.name());
  if (limit.rlim_cur != RLIM_INFINITY && (error == ENOMEM || error == EPERM || error == EAGAIN)) {
    fail(ncclSystemError,
         "{}: RLIMIT_MEMLOCK lets this process lock only {} KiB; raise it with ulimit -l "
         "unlimited, or Docker's --ulimit memlock=-1",
         doing, limit.rlim_cur >> 10);
  }
  fail(ncclSystemError, "{}", describe_errno(doing, error));
}

}  // namespace tutti::verbs
