// The stand-in's side of libibverbs' interface.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "fabric.h"

#undef ibv_reg_mr
#undef ibv_query_port

namespace fake_verbs {
namespace {

constexpr int kRoceGid = 2;  // After a link-local entry and an empty one.

Fabric& fabric() { return Fabric::get(); }
auto lock_fabric() { return std::unique_lock(fabric().mutex); }
int card_of(ibv_context* context) { return static_cast<Context*>(context)->card; }

// The last device must have closed before the next one opens.
std::mutex opening_mutex;

std::array<ibv_device, 8>& devices() {
  static std::array<ibv_device, 8> all = [] {
    std::array<ibv_device, 8> made{};
    for (size_t card = 0; card < made.size(); ++card) {
      made[card].transport_type = IBV_TRANSPORT_IB;
      std::snprintf(made[card].name, sizeof made[card].name, "fake%zu", card);
      std::snprintf(made[card].ibdev_path, sizeof made[card].ibdev_path, "/nowhere/fake%zu", card);
    }
    return made;
  }();
  return all;
}

template <typename Object>
Object* make_object() {
  ++fabric().counts.live_objects;
  return new Object{};
}

template <typename Object>
int destroy_object(Object* object) {
  --fabric().counts.live_objects;
  delete object;
  return 0;
}

ibv_mr* refuse(int error) {
  errno = error;
  return nullptr;
}

ibv_mr* add_registration(ibv_pd* domain, uint64_t address, void* bytes, size_t length,
                         unsigned access, Registration::Kind kind) {
  const auto lock = lock_fabric();
  Fabric& all = fabric();
  if (kind == Registration::Kind::Host) {
    if (all.locked_bytes + length > controls().lockable_bytes) return refuse(ENOMEM);
    all.locked_bytes += length;
  }
  auto* const made = make_object<Registration>();
  made->context = domain->context;
  made->pd = domain;
  made->length = length;
  made->lkey = made->rkey = all.next_number++;
  made->address = address;
  made->bytes = static_cast<std::byte*>(bytes);
  made->access = access;
  made->kind = kind;
  ++static_cast<Domain*>(domain)->users;
  ++all.counts.registrations;
  all.counts.dma_buffers += kind == Registration::Kind::DmaBuffer ? 1 : 0;
  all.counts.relaxed_registrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? 1 : 0;
  return all.registrations[made->lkey] = made;
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const auto lock = lock_fabric();
  auto& pair = *static_cast<QueuePair*>(handle);
  require(pair.state == IBV_QPS_RTS || pair.state == IBV_QPS_ERR, "sending before it is ready");
  Counts& counts = fabric().counts;
  for (++counts.posts; request != nullptr; request = request->next) {
    ++counts.send_requests;
    Work& work = pair.sends.push();
    work.request = *request;
    work.local = request->num_sge != 0 ? *request->sg_list : ibv_sge{};
    require(request->num_sge == 0 || work.local.length != 0, "a card takes length 0 for 2 GiB");
    if ((request->send_flags & IBV_SEND_INLINE) == 0) continue;
    require(work.local.length <= pair.inline_bytes, "too much is inline");
    std::memcpy(work.inlined.data(), reinterpret_cast<void*>(work.local.addr), work.local.length);
    ++counts.inlined;
  }
  fabric().posted(pair);
  return 0;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  const auto lock = lock_fabric();
  auto& pair = *static_cast<QueuePair*>(handle);
  for (; request != nullptr; request = request->next) {
    ++fabric().counts.receive_requests;
    pair.receives.push() = request->wr_id;
  }
  if (pair.state == IBV_QPS_ERR) fabric().break_down(pair, IBV_WC_WR_FLUSH_ERR);
  return 0;
}

int poll_completions(ibv_cq* queue, int most, ibv_wc* completions) {
  const auto lock = lock_fabric();
  fabric().take_a_step();
  auto& ring = static_cast<Completions*>(queue)->ring;
  int count = 0;
  for (; count < most && ring.size() > 0; ++count) completions[count] = ring.pop();
  return count;
}

int ask_for_event(ibv_cq* queue, int /*only_solicited*/) {
  const auto lock = lock_fabric();
  static_cast<Completions*>(queue)->is_armed = true;
  return 0;
}

void announce(int card, ibv_event_type event) {
  for (Context* context : fabric().contexts) {
    if (context->card == card) context->events.push_back(event);
  }
}

void learn_path(QueuePair& pair, const ibv_qp_attr& attributes) {
  const ibv_ah_attr& path = attributes.ah_attr;
  const uint8_t* const gid = path.grh.dgid.raw;
  require((path.is_global != 0) != controls().is_infiniband, "RoCE alone needs a global address");
  pair.peer_card = controls().is_infiniband ? path.dlid - 1 : gid[12] - 10;
  pair.peer_process = controls().is_infiniband ? getpid() : gid[13] << 16 | gid[14] << 8 | gid[15];
  pair.peer_number = attributes.dest_qp_num;
  pair.expected_packet = attributes.rq_psn;
  Counts& counts = fabric().counts;
  counts.traffic_class = path.grh.traffic_class;
  counts.service_level = path.sl;
  counts.gid_index = path.grh.sgid_index;
}

}  // namespace

Controls& controls() {
  static Controls& all = *[] {
    auto* const made = new Controls;
    if (const char* text = std::getenv("FAKE_VERBS_CARDS")) made->cards = std::atoi(text);
    if (const char* text = std::getenv("FAKE_VERBS_SEED")) made->seed = uint64_t(std::atoi(text));
    if (const char* text = std::getenv("FAKE_VERBS_FAULT_EVERY")) {
      made->fault_every = std::atoi(text);
      made->retry_milliseconds = 5;
    }
    if (const char* text = std::getenv("FAKE_VERBS_GPU")) {
      made->takes_dma_buffers = std::strcmp(text, "none") != 0;
      made->has_peer_memory = std::strcmp(text, "peermem") == 0;
    }
    return made;
  }();
  return all;
}

Counts counts() {
  const auto lock = lock_fabric();
  return fabric().counts;
}

void set_port(int card, bool is_up) {
  const auto lock = lock_fabric();
  fabric().is_down[size_t(card)] = !is_up;
  announce(card, is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void set_address(int card, bool is_there) {
  const auto lock = lock_fabric();
  fabric().lacks_address[size_t(card)] = !is_there;
  announce(card, IBV_EVENT_GID_CHANGE);
}

void kill_card(int card) {
  const auto lock = lock_fabric();
  fabric().is_down[size_t(card)] = fabric().is_dead[size_t(card)] = true;
  announce(card, IBV_EVENT_DEVICE_FATAL);
}

}  // namespace fake_verbs

using namespace fake_verbs;

#define FAKE_VERB extern "C" [[gnu::visibility("default")]]

FAKE_VERB ibv_device** ibv_get_device_list(int* count) {
  *count = controls().cards;
  auto* const list = new ibv_device* [devices().size() + 1] {};
  for (int card = 0; card < *count; ++card) list[card] = &devices()[size_t(card)];
  return list;
}

FAKE_VERB void ibv_free_device_list(ibv_device** list) { delete[] list; }

FAKE_VERB ibv_context* ibv_open_device(ibv_device* device) {
  const std::lock_guard turn(opening_mutex);
  const auto lock = lock_fabric();
  const int events = eventfd(0, EFD_CLOEXEC);
  if (events < 0) return nullptr;
  auto* const context = make_object<Context>();
  context->device = device;
  context->card = int(device - devices().data());
  context->async_fd = events;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_receive;
  context->ops.poll_cq = poll_completions;
  context->ops.req_notify_cq = ask_for_event;
  fabric().open(*context);
  return context;
}

FAKE_VERB int ibv_close_device(ibv_context* context) {
  const std::lock_guard turn(opening_mutex);
  auto lock = lock_fabric();
  close(context->async_fd);
  fabric().close(*static_cast<Context*>(context), lock);
  return destroy_object(static_cast<Context*>(context));
}

FAKE_VERB int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* attributes) {
  *attributes = {};
  attributes->phys_port_cnt = 1;
  attributes->max_cqe = 1 << 15;
  return 0;
}

FAKE_VERB int ibv_query_port(ibv_context* context, uint8_t /*port*/,
                             _compat_ibv_port_attr* result) {
  const auto lock = lock_fabric();
  auto& port = *reinterpret_cast<ibv_port_attr*>(result);
  port.state = fabric().is_down[size_t(card_of(context))] ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = 8;
  port.lid = uint16_t(card_of(context) + 1);
  port.active_width = 2;    // 4 lanes,
  port.active_speed = 128;  // of 100 Gb/s.
  port.link_layer = controls().is_infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  return 0;
}

// An IPv4 address holds the card and the process.
FAKE_VERB int ibv_query_gid(ibv_context* context, uint8_t /*port*/, int index, ibv_gid* gid) {
  const auto lock = lock_fabric();
  const auto card = uint8_t(10 + card_of(context));
  const int process = getpid();
  *gid = {};
  if (index == 0) *gid = {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, card, 0, 0, 1}};
  if (index == kRoceGid && !controls().is_infiniband &&
      !fabric().lacks_address[size_t(card_of(context))]) {
    *gid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, card, uint8_t(process >> 16),
             uint8_t(process >> 8), uint8_t(process)}};
  }
  return 0;
}

FAKE_VERB int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const auto lock = lock_fabric();
  auto& events = static_cast<Context*>(context)->events;
  if (events.empty()) return -1;
  event->event_type = events.front();
  events.pop_front();
  return 0;
}

FAKE_VERB void ibv_ack_async_event(ibv_async_event* /*event*/) {}

FAKE_VERB const char* ibv_event_type_str(ibv_event_type event) {
  return event == IBV_EVENT_PORT_ACTIVE ? "port active" : "port error";
}

FAKE_VERB const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR ? "too many retries" : "flushed";
}

FAKE_VERB ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const auto lock = lock_fabric();
  auto* const domain = make_object<Domain>();
  domain->context = context;
  return domain;
}

FAKE_VERB int ibv_dealloc_pd(ibv_pd* domain) {
  const auto lock = lock_fabric();
  require(static_cast<Domain*>(domain)->users == 0, "a protection domain is still in use");
  return destroy_object(static_cast<Domain*>(domain));
}

// Only GPU memory is ever opened to reads, for flushes.
FAKE_VERB ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* bytes, size_t length, uint64_t address,
                                   unsigned access) {
  require((address | length) % 4096 == 0, "registered memory is not whole pages");
  const bool is_on_gpu = (access & IBV_ACCESS_REMOTE_READ) != 0;
  if (is_on_gpu && !controls().has_peer_memory) return refuse(EFAULT);
  return add_registration(domain, address, bytes, length, access,
                          is_on_gpu ? Registration::Kind::PeerMemory : Registration::Kind::Host);
}

FAKE_VERB ibv_mr* ibv_reg_mr(ibv_pd* domain, void* bytes, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, bytes, length, uintptr_t(bytes), unsigned(access));
}

// A dma-buf is any file that can be mapped, from its position on.
FAKE_VERB ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t length,
                                    uint64_t address, int descriptor, int access) {
  if (!controls().takes_dma_buffers) return refuse(EOPNOTSUPP);
  struct stat file {};
  if (fstat(descriptor, &file) != 0) return refuse(EBADF);
  if (controls().has_peer_memory) return refuse(EINVAL);
  offset += uint64_t(lseek(descriptor, 0, SEEK_CUR));
  require(offset + length <= size_t(file.st_size), "a registration is larger than its dma-buf");
  void* const bytes =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, off_t(offset));
  if (bytes == MAP_FAILED) return nullptr;
  return add_registration(domain, address, bytes, length, unsigned(access),
                          Registration::Kind::DmaBuffer);
}

FAKE_VERB int ibv_dereg_mr(ibv_mr* handle) {
  const auto lock = lock_fabric();
  auto* const memory = static_cast<Registration*>(handle);
  if (memory->kind == Registration::Kind::DmaBuffer) munmap(memory->bytes, memory->length);
  if (memory->kind == Registration::Kind::Host) fabric().locked_bytes -= memory->length;
  --static_cast<Domain*>(memory->pd)->users;
  fabric().registrations.erase(memory->lkey);
  return destroy_object(memory);
}

FAKE_VERB ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const auto lock = lock_fabric();
  const int events = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  if (events < 0) return nullptr;
  auto* const channel = make_object<Channel>();
  channel->context = context;
  channel->fd = events;
  return channel;
}

FAKE_VERB int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const auto lock = lock_fabric();
  require(channel->refcnt == 0, "a completion channel is still in use");
  close(channel->fd);
  return destroy_object(static_cast<Channel*>(channel));
}

FAKE_VERB ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* /*owner*/,
                                ibv_comp_channel* channel, int /*vector*/) {
  const auto lock = lock_fabric();
  auto* const queue = make_object<Completions>();
  queue->context = context;
  queue->channel = channel;
  queue->cqe = entries;
  queue->ring.items.resize(size_t(entries));
  ++channel->refcnt;
  return queue;
}

FAKE_VERB int ibv_destroy_cq(ibv_cq* handle) {
  const auto lock = lock_fabric();
  auto* const queue = static_cast<Completions*>(handle);
  require(queue->users == 0 && queue->unacknowledged == 0, "a completion queue is still in use");
  --queue->channel->refcnt;
  return destroy_object(queue);
}

FAKE_VERB int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** /*owner*/) {
  eventfd_t one = 0;
  if (eventfd_read(channel->fd, &one) != 0) return -1;
  const auto lock = lock_fabric();
  auto& fired = static_cast<Channel*>(channel)->fired;
  ++fired.back()->unacknowledged;
  *queue = fired.back();
  fired.pop_back();
  return 0;
}

FAKE_VERB void ibv_ack_cq_events(ibv_cq* queue, unsigned count) {
  const auto lock = lock_fabric();
  static_cast<Completions*>(queue)->unacknowledged -= int(count);
}

FAKE_VERB ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const auto lock = lock_fabric();
  if (wanted->cap.max_inline_data > controls().inline_bytes) {
    errno = EINVAL;
    return nullptr;
  }
  auto* const pair = make_object<QueuePair>();
  pair->context = domain->context;
  pair->pd = domain;
  pair->send_cq = wanted->send_cq;
  pair->recv_cq = wanted->recv_cq;
  pair->qp_num = fabric().next_number++;
  pair->card = card_of(domain->context);
  pair->inline_bytes = wanted->cap.max_inline_data;
  pair->sends.items.resize(wanted->cap.max_send_wr);
  pair->receives.items.resize(wanted->cap.max_recv_wr);
  ++static_cast<Domain*>(domain)->users;
  ++static_cast<Completions*>(pair->send_cq)->users;
  ++fabric().counts.queue_pairs;
  return fabric().pairs[pair->qp_num] = pair;
}

FAKE_VERB int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/) {
  const auto lock = lock_fabric();
  auto& pair = *static_cast<QueuePair*>(handle);
  Counts& counts = fabric().counts;
  const ibv_qp_state state = attributes->qp_state;
  require(state == IBV_QPS_ERR || state == pair.state + 1, "a queue pair skips a state");
  if (state == IBV_QPS_RTR && controls().slow_lookups > 0) {
    --controls().slow_lookups;
    return ETIMEDOUT;
  }
  pair.state = state;
  if (state == IBV_QPS_INIT) {
    pair.access = attributes->qp_access_flags;
    counts.pkey_index = attributes->pkey_index;
  } else if (state == IBV_QPS_RTR) {
    learn_path(pair, *attributes);
  } else if (state == IBV_QPS_RTS) {
    pair.next_packet = attributes->sq_psn;
    counts.timeout = attributes->timeout;
    counts.retries = attributes->retry_cnt;
  } else {
    fabric().break_down(pair, IBV_WC_WR_FLUSH_ERR);
  }
  return 0;
}

FAKE_VERB int ibv_destroy_qp(ibv_qp* handle) {
  const auto lock = lock_fabric();
  auto* const pair = static_cast<QueuePair*>(handle);
  fabric().flush_gpu_writes(pair->card);
  --static_cast<Domain*>(pair->pd)->users;
  --static_cast<Completions*>(pair->send_cq)->users;
  fabric().pairs.erase(pair->qp_num);
  return destroy_object(pair);
}
