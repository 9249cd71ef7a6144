#include "transport/verbs/queue_pair.h"

#include <arpa/inet.h>

#include <random>
#include <utility>

#include "base/error.h"

namespace tutti::verbs {
namespace {

// A request's id: the seat, these two flags, a ticket, and the count of requests up to it.
constexpr uint64_t kIsReceive = 1U << 31;
constexpr uint64_t kHasTicket = 1U << 30;
constexpr int kTicketShift = 16;

// Requests that nobody waits for leave the send queue with a later one's completion.
constexpr uint16_t kMostUnreported = 32;
constexpr int kReceiveBatch = 16;

ibv_ah_attr path_to(const PortOffer& peer, const Port& own, const Settings& settings) {
  const int configured = settings.traffic_class.value_or(0);
  const Gid& gid = own.address.gid;
  // InfiniBand numbers its subnets in the last two bytes of the prefix.
  const bool is_routed = gid.bytes[6] != peer.gid.bytes[6] || gid.bytes[7] != peer.gid.bytes[7];
  ibv_ah_attr path{};
  path.port_num = own.number;
  path.sl = uint8_t(settings.ib_service_level.value_or(own.is_roce() ? 0 : configured));
  if (!own.is_roce()) {
    path.dlid = is_routed && peer.gid.floating_lid() != 0 ? peer.gid.floating_lid() : peer.lid;
    if (!is_routed && (own.attributes.flags & IBV_QPF_GRH_REQUIRED) == 0) return path;
  }
  path.is_global = 1;
  path.grh.dgid = std::bit_cast<ibv_gid>(peer.gid);
  path.grh.sgid_index = uint8_t(own.address.index);
  path.grh.hop_limit = 255;
  if (own.is_roce())
    path.grh.traffic_class = uint8_t(settings.ib_traffic_class.value_or(configured));
  return path;
}

}  // namespace

QueuePair::QueuePair(Listener& listener, Card& own_card, size_t own_rail, Role own_role,
                     const Settings& settings)
    : card(own_card),
      rail(own_rail),
      role(own_role),
      listener_(listener),
      seat_(card.seat(*this, kSendDepth + kReceiveDepth)) {
  try {
    create();
    // A late packet for an earlier queue pair of the same number must not fit this one.
    first_packet_ = std::random_device()() % (1U << 24);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = uint16_t(settings.ib_pkey_index);
    attributes.port_num = card.port.number;
    attributes.qp_access_flags =
        role == Role::Data ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    modify(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  } catch (...) {
    handle_.reset();
    card.vacate(seat_, kSendDepth + kReceiveDepth);
    throw;
  }
}

QueuePair::~QueuePair() {
  handle_.reset();
  card.vacate(seat_, kSendDepth + kReceiveDepth);
}

// A card does not say how much it can take inline, except by refusing more.
void QueuePair::create() {
  for (const uint32_t bytes : {220U, 64U, 0U}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = seat_.queue;
    wanted.qp_type = IBV_QPT_RC;
    wanted.cap = {kSendDepth, kReceiveDepth, 1, 1, role == Role::Data ? bytes : 0};
    handle_ = {card.library().create_qp(card.domain(), &wanted), {card.library().destroy_qp}};
    inline_bytes_ = wanted.cap.max_inline_data;
    if (handle_) return;
  }
  fail_on_card("making a queue pair", card.port);
}

// On RoCE the kernel looks up the peer's MAC address, which may time out on a busy fabric.
void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  constexpr int kMostTries = 5;
  for (int tries = 1;; ++tries) {
    errno = card.library().modify_qp(handle_.get(), &attributes, IBV_QP_STATE | mask);
    if (errno == 0) return;
    if (errno != ETIMEDOUT || tries == kMostTries) fail_with_errno("connecting a queue pair");
  }
}

void QueuePair::connect(const PortOffer& port, QueuePairAddress peer, const Settings& settings) {
  constexpr uint8_t kRetryWithoutLimit = 7;
  constexpr uint8_t kPauseOf640Microseconds = 12;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.ah_attr = path_to(port, card.port, settings);
  attributes.path_mtu = ibv_mtu(std::min<int>(card.port.attributes.active_mtu, port.mtu));
  attributes.dest_qp_num = peer.number;
  attributes.rq_psn = peer.first_packet;
  attributes.max_dest_rd_atomic = 1;
  attributes.min_rnr_timer = kPauseOf640Microseconds;
  modify(attributes, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  attributes.qp_state = IBV_QPS_RTS;
  attributes.sq_psn = first_packet_;
  attributes.timeout = uint8_t(settings.ib_timeout);
  attributes.retry_cnt = uint8_t(settings.ib_retries);
  attributes.rnr_retry = kRetryWithoutLimit;
  attributes.max_rd_atomic = 1;
  modify(attributes, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
  if (role == Role::Data) post_receives();
}

// Each signal uses up a receive, which needs no buffer.
void QueuePair::post_receives() noexcept {
  while (receives_ + kReceiveBatch <= kReceiveDepth && !is_broken_) {
    std::array<ibv_recv_wr, kReceiveBatch> batch;
    for (size_t i = 0; i < batch.size(); ++i) {
      batch[i] = {uint64_t{seat_.id} << 32 | kIsReceive,
                  i + 1 < batch.size() ? &batch[i + 1] : nullptr, nullptr, 0};
    }
    ibv_recv_wr* refused = batch.data();
    const bool is_taken = ibv_post_recv(handle_.get(), batch.data(), &refused) == 0;
    receives_ += is_taken ? kReceiveBatch : int(refused - batch.data());
    if (!is_taken) break_down("the card refuses a receive");
  }
}

void QueuePair::post(const WorkRequest& request) noexcept {
  if (is_broken_) return;
  ibv_sge local = request.local;
  ibv_send_wr first{};
  first.opcode = request.opcode;
  first.sg_list = &local;
  first.num_sge = local.length != 0 ? 1 : 0;
  first.wr.rdma.remote_addr = request.address;
  first.wr.rdma.rkey = request.key;
  first.wr_id = uint64_t{seat_.id} << 32 | ++posted_;
  ibv_send_wr second;
  ibv_send_wr* last = &first;
  if (request.signal && request.signals_apart) {
    second = first;
    second.num_sge = 0;
    second.wr_id = uint64_t{seat_.id} << 32 | ++posted_;
    last = first.next = &second;
  }
  if (request.may_inline && local.length != 0 && local.length <= inline_bytes_) {
    first.send_flags = IBV_SEND_INLINE;
  }
  if (request.signal) {
    last->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    last->imm_data = htonl(request.signal->word);
  }
  if (request.ticket) last->wr_id |= kHasTicket | uint64_t{*request.ticket} << kTicketShift;
  if (request.ticket || request.signal || !has_answer_ ||
      uint16_t(posted_ - last_reported_) >= kMostUnreported) {
    last->send_flags |= IBV_SEND_SIGNALED;
    last_reported_ = posted_;
  }
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(handle_.get(), &first, &refused) != 0) break_down("the card refuses a write");
}

void QueuePair::complete(const ibv_wc& completion) noexcept {
  const bool is_receive = (completion.wr_id & kIsReceive) != 0;
  if (is_receive) --receives_;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    break_down(card.library().wc_status_str(completion.status));
  } else if (is_receive) {
    listener_.signalled(*this, Signal::from_word(ntohl(completion.imm_data)));
    post_receives();
  } else {
    has_answer_ = true;
    silent_since_.reset();
    retired_ = uint16_t(completion.wr_id);
    if ((completion.wr_id & kHasTicket) != 0) {
      listener_.completed(*this, uint8_t(completion.wr_id >> kTicketShift));
    }
  }
}

std::chrono::duration<double> QueuePair::measure_silence() noexcept {
  if (retired_ == last_reported_) return {};
  const auto now = std::chrono::steady_clock::now();
  if (!silent_since_) silent_since_ = now;
  return now - *silent_since_;
}

void QueuePair::break_down(const char* cause) noexcept {
  if (!std::exchange(is_broken_, true)) listener_.failed(*this, cause);
}

// The receives that are left then end with errors, after those that had ended well.
void QueuePair::halt() noexcept {
  is_broken_ = true;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  card.library().modify_qp(handle_.get(), &attributes, IBV_QP_STATE);
}

}  // namespace tutti::verbs
