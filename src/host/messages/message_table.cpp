#include "host/messages/message_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory_reserve.h"
#include "host/rank/peer_memory.h"

namespace tutti::host {
namespace {

// One end of a message, as far as the two must agree.
struct MessageEnd {
  int rank;
  size_t bytes;
  DataType type;
};

bool types_conflict(DataType one, DataType other) noexcept {
  return one != other && !is_plain_bytes(one) && !is_plain_bytes(other);
}

Fault message_mismatch(int64_t tag, MessageEnd send, MessageEnd receive) {
  const auto describe = [conflict = types_conflict(send.type, receive.type)](MessageEnd end) {
    return conflict ? name_of(end.type) : fmt::format("{} bytes", end.bytes);
  };
  return {ncclInvalidUsage, -1,
          fmt::format("mismatch in a message with tag {}: rank {} sends {}, but the receive of "
                      "rank {} has {}",
                      tag, send.rank, describe(send), receive.rank, describe(receive))};
}

Fault message_departure(const Message& message) {
  if (message.put.signal >= 0 || message.offer.signal >= 0) {
    return {ncclRemoteError, message.peer,
            fmt::format("rank {} has left, and is missing from a put", message.peer)};
  }
  return {ncclRemoteError, message.peer,
          fmt::format("rank {} has left, and is missing from a transfer (tag {})", message.peer,
                      message.tag)};
}

void start_timing(Message& message) noexcept {
  if (message.sample_weight != 0) message.moving_since = nanoseconds_now();
}

}  // namespace

Stamp stamp_of(const MessageRequest& message) noexcept {
  Call call;
  call.kind = Collective::Send;
  call.type = message.bytes % width_of(message.type) == 0 ? message.type : DataType::Uint8;
  call.count = message.bytes / width_of(call.type);
  return stamp_of(call);
}

MessageTable::MessageTable(Context& context)
    : context_(context), links_(context, *this), seal_(seal_of(context.whole.rank())) {}

uint64_t MessageTable::seal_of(int rank) const noexcept {
  return (context_.whole.id() + uint64_t(rank)) << 1 | 1;
}

uint64_t MessageTable::add(const MessageRequest& request, uint32_t sample_weight) {
  Message& message = messages_[++last_id_];
  static_cast<MessageRequest&>(message) = request;
  message.id = last_id_;
  message.sample_weight = sample_weight;
  ++unfinished_;
  if (closure_) {
    end(message, closure_);
    return message.id;
  }
  if (request.put.signal >= 0) {
    begin_send(message);
    return message.id;
  }
  message.number = ++peers_[request.peer].messages[request.sends ? 1 : 0];
  if (request.peer != kAnySource) {
    context_.whole.record_message(request.sends ? Collective::Send : Collective::Recv,
                                  message.number, stamp_of(request), request.peer);
  }
  request.sends ? begin_send(message) : begin_receive(message);
  return message.id;
}

uint64_t MessageTable::take_put(int peer, const Frame& frame, const std::byte* payload,
                                std::byte* data) {
  Message& receive = messages_[++last_id_];
  static_cast<MessageRequest&>(receive) = {.data = data, .bytes = frame.bytes, .peer = peer};
  receive.id = last_id_;
  ++unfinished_;
  if (data != nullptr) {
    accept(receive, peer, frame, payload);
  } else {
    receive.offer = frame;
    acknowledge(peer, frame);
    end(receive);
  }
  return receive.id;
}

void MessageTable::take_whole_put(int peer, const Frame& frame, const std::byte* payload,
                                  std::byte* data) {
  acknowledge(peer, frame);
  if (data != nullptr) context_.reducer.copy(payload, data, frame.bytes, false);
}

Message* MessageTable::find(uint64_t id) noexcept {
  const auto found = messages_.find(id);
  return found == messages_.end() ? nullptr : &found->second;
}

Message* MessageTable::find_unfinished_send(uint64_t id) noexcept {
  Message* const send = find(id);
  return send != nullptr && send->sends && !send->has_ended ? send : nullptr;
}

void MessageTable::end(Message& message, std::optional<Fault> fault) noexcept {
  if (message.moving_since != 0) message.moving += nanoseconds_now() - message.moving_since;
  message.has_ended = true;
  message.fault = std::move(fault);
  --unfinished_;
  links_.doorbell().ring_own();  // Another thread may be waiting for it.
}

void MessageTable::begin_send(Message& send) {
  if (end_if_hopeless(send)) return;
  start_timing(send);
  Frame frame{.type = send.type, .send = send.id, .tag = send.tag, .bytes = send.bytes};
  if (send.put.signal >= 0) {
    frame.tag = int64_t(send.put.offset);
    frame.window = send.put.window;
    frame.signal = send.put.signal;
  }
  if (send.bytes > links_.most_payload_bytes(send.peer)) {
    frame.kind = FrameKind::Offer;
    if (context_.in_island(send.peer) >= 0) {
      frame.address = reinterpret_cast<uintptr_t>(send.data);
      frame.seal_address = reinterpret_cast<uintptr_t>(&seal_);
    }
    return links_.send(send.peer, frame);
  }
  frame.kind = FrameKind::Whole;
  frame.payload_bytes = send.bytes;
  if (size_t& used = peers_[send.peer].credit_used; !send.is_synchronous) {
    if (used >= kUnmatchedMessageBytes) links_.advance();  // Answers may have come.
    if (send.has_ended) return;
    if (used < kUnmatchedMessageBytes) {
      frame.credit = uint32_t(send.bytes + kBytesPerUnmatchedMessage);
      used += frame.credit;
    }
  }
  links_.send(send.peer, frame, send.data);
}

void MessageTable::on_written(const Frame& frame) {
  if (frame.kind == FrameKind::Whole && frame.credit == 0) return;
  if (Message* const send = find_unfinished_send(frame.send)) end(*send);
}

void MessageTable::begin_receive(Message& receive) {
  const auto [first, last] = arrivals_.equal_range(receive.tag);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    return receive.peer == kAnySource || receive.peer == entry.second.peer;
  });
  if (found != last) {
    const auto taken = arrivals_.extract(found);
    accept(receive, taken.mapped().peer, taken.mapped().frame, taken.mapped().payload.data());
    if (!receive.has_ended) links_.doorbell().ring_own();  // A thread that sleeps has work now.
  } else if (!end_if_hopeless(receive)) {
    receives_.emplace(receive.tag, &receive);
  }
}

void MessageTable::on_frame(int peer, const Frame& frame, const std::byte* payload) {
  if (frame.kind == FrameKind::Whole || frame.kind == FrameKind::Offer) {
    on_arrival(peer, frame, payload);
  } else if (frame.kind == FrameKind::Data) {
    on_data(peer, frame, payload);
  } else {
    on_answer(peer, frame);
  }
}

void MessageTable::on_arrival(int peer, const Frame& frame, const std::byte* payload) {
  if (frame.signal >= 0) return puts_.on_put(peer, frame, payload);
  const auto [first, last] = receives_.equal_range(frame.tag);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    return entry.second->peer == kAnySource || entry.second->peer == peer;
  });
  if (found != last) return accept(*receives_.extract(found).mapped(), peer, frame, payload);
  arrivals_.emplace(frame.tag, Arrival{peer, frame, {payload, payload + frame.payload_bytes}});
}

void MessageTable::accept(Message& receive, int peer, const Frame& frame,
                          const std::byte* payload) {
  start_timing(receive);
  receive.peer = peer;
  receive.offer = frame;
  const size_t bytes = frame.kind == FrameKind::Whole ? frame.payload_bytes : frame.bytes;
  const bool fits = receive.may_be_shorter ? bytes <= receive.bytes : bytes == receive.bytes;
  if (!fits || types_conflict(frame.type, receive.type)) {
    answer(receive, FrameKind::Refused);
    return end(receive, message_mismatch(frame.tag, {peer, bytes, frame.type},
                                         {context_.whole.rank(), receive.bytes, receive.type}));
  }
  receive.bytes = bytes;
  if (frame.kind == FrameKind::Whole) {
    acknowledge(peer, frame);
    context_.reducer.copy(payload, receive.data, bytes, false);
    end(receive);
  } else if (context_.in_island(peer) >= 0 && context_.terms.kernel_reads) {
    reads_.push_back(&receive);
  } else {
    ask_for_data(receive);
  }
}

void MessageTable::answer(const Message& receive, FrameKind kind) {
  if (departed_.contains(receive.peer)) return;
  links_.send(receive.peer, {.kind = kind,
                             .type = receive.type,
                             .credit = receive.offer.credit,
                             .send = receive.offer.send,
                             .bytes = receive.bytes});
}

// A send that has credit waits for no answer, so one answer serves many of those.
void MessageTable::acknowledge(int peer, const Frame& frame) {
  if (departed_.contains(peer)) return;
  uint32_t& owed = peers_[peer].credit_owed;
  owed += frame.credit;
  if (frame.credit != 0 && owed < kCreditBatchBytes) return;
  links_.send(peer,
              {.kind = FrameKind::Taken, .credit = std::exchange(owed, 0), .send = frame.send});
}

void MessageTable::on_answer(int peer, const Frame& frame) {
  peers_[peer].credit_used -= frame.credit;
  Message* const send = find_unfinished_send(frame.send);
  if (send == nullptr || send->peer != peer) return;
  if (frame.kind == FrameKind::Taken) {
    end(*send);
  } else if (frame.kind == FrameKind::Refused) {
    end(*send, message_mismatch(send->tag, {context_.whole.rank(), send->bytes, send->type},
                                {peer, frame.bytes, frame.type}));
  } else if (context_.in_island(peer) < 0) {
    hand_to_network(*send, send->id);
  } else {
    links_.send(peer, {.kind = FrameKind::Data, .payload_bytes = send->bytes, .send = send->id},
                send->data);
  }
}

void MessageTable::ask_for_data(Message& receive) {
  receive.moved_bytes = 0;
  if (context_.in_island(receive.peer) < 0) {
    hand_to_network(receive, receive.offer.send);
  } else {
    peers_[receive.peer].streams.push_back(&receive);
  }
  answer(receive, FrameKind::Go);
}

void MessageTable::on_data(int peer, const Frame& frame, const std::byte* payload) {
  auto& streams = peers_[peer].streams;
  if (streams.empty() ||
      frame.payload_bytes > streams.front()->bytes - streams.front()->moved_bytes) {
    fail(ncclInternalError, "rank {} sent data that no receive has asked for", peer);
  }
  Message& receive = *streams.front();
  context_.reducer.copy(payload, receive.data + receive.moved_bytes, frame.payload_bytes,
                        receive.bytes >= context_.bypass_cache_bytes);
  receive.moved_bytes += frame.payload_bytes;
  if (receive.moved_bytes < receive.bytes) return;
  streams.pop_front();
  end(receive);
}

// Whatever keeps the kernel from reading, the sender can still write the bytes to the ring.
void MessageTable::read_slice() {
  Message& receive = *reads_.front();
  const int pid = context_.whole.member(receive.peer).pid;
  const size_t bytes = std::min(receive.bytes - receive.moved_bytes, kReadSliceBytes);
  bool is_sound = read_process_memory(pid, receive.offer.address + receive.moved_bytes,
                                      receive.data + receive.moved_bytes, bytes) == 0;
  receive.moved_bytes += bytes;
  if (is_sound && receive.moved_bytes < receive.bytes) return;
  reads_.pop_front();
  uint64_t seal = 0;
  is_sound = is_sound && read_process_memory(pid, receive.offer.seal_address,
                                             reinterpret_cast<std::byte*>(&seal), sizeof seal) == 0;
  if (!is_sound || seal != seal_of(receive.peer)) return ask_for_data(receive);
  acknowledge(receive.peer, receive.offer);
  end(receive);
}

// Both ends do this in the order of the Go frames, which is therefore that of the route.
void MessageTable::hand_to_network(Message& message, uint64_t send_id) {
  on_network_.push_back(&message);
  network_moved_at_ = Clock::now();
  MessageRequest plain = message;
  plain.type = DataType::Uint8;
  const Route route{message.peer, kMessageLane};
  const Label label{send_id, stamp_of(plain)};
  const Payload payload{message.data, message.bytes};
  Network& network = context_.remote->network();
  message.network_number =
      message.sends ? network.send(route, label, payload) : network.receive(route, label, payload);
}

Message* MessageTable::find_on_network() const noexcept {
  return on_network_.empty() ? nullptr : on_network_.front();
}

bool MessageTable::advance_network() {
  Network& network = context_.remote->network();
  bool moved = network.progress();
  if (moved) network.wake();  // A collective's thread may be about to sleep for what has moved.
  moved |= std::erase_if(on_network_, [&](Message* message) {
             const Route route{message->peer, kMessageLane};
             const uint64_t done = message->sends ? network.sent(route) : network.received(route);
             if (done >= message->network_number) end(*message);
             return message->has_ended;
           }) > 0;
  if (moved) network_moved_at_ = Clock::now();
  if (departed_.empty() || Clock::now() - network_moved_at_ < kSilenceAfterDeparture) return moved;
  // The network gives a buffer back only when it stops, and with it the communicator.
  for (const Message* message : on_network_) {
    if (departed_.contains(message->peer)) context_.whole.raise(message_departure(*message));
  }
  return moved;
}

bool MessageTable::advance() {
  if (closure_) return false;
  bool moved = links_.advance();
  if (!reads_.empty()) {
    read_slice();
    moved = true;
  }
  if (!on_network_.empty()) moved |= advance_network();
  return puts_.advance() || moved;
}

bool MessageTable::end_if_hopeless(Message& message) {
  if (departed_.contains(message.peer)) {
    // A rank need not wait for its last signals, such as those that say that a buffer is free.
    const bool is_bare_signal = message.put.signal >= 0 && message.bytes == 0;
    end(message, is_bare_signal ? std::nullopt : std::optional(message_departure(message)));
  } else if (message.peer == kAnySource && !departed_.empty() &&
             departed_.size() == size_t(context_.all_ranks) - 1) {
    end(message, Fault{ncclRemoteError, *departed_.begin(),
                       "all other ranks have left, so none can send to this one"});
  }
  return message.has_ended;
}

void MessageTable::on_departure(int peer) {
  departed_.insert(peer);
  std::erase_if(arrivals_, [&](const auto& entry) {
    return entry.second.peer == peer && entry.second.frame.kind == FrameKind::Offer;
  });
  for (auto& [id, message] : messages_) {
    if (!message.has_ended && message.network_number == 0) end_if_hopeless(message);
  }
  std::erase_if(receives_, [](const auto& entry) { return entry.second->has_ended; });
  std::erase_if(reads_, [](const Message* receive) { return receive->has_ended; });
  peers_[peer].streams.clear();
}

void MessageTable::cancel(Message& message) {
  const auto [first, last] = receives_.equal_range(message.tag);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &message; });
  if (found == last) return;
  Fault fault{ncclInvalidUsage, -1, "the receive was cancelled", true};
  receives_.erase(found);
  end(message, std::move(fault));
}

void MessageTable::close(const Fault& fault) noexcept {
  if (closure_) return;
  const ReserveAccess reserve;
  closure_ = fault;
  seal_.store(0);
  if (!on_network_.empty()) context_.remote->network().stop();
  links_.drop_queued_frames();
  receives_.clear();
  arrivals_.clear();
  reads_.clear();
  on_network_.clear();
  peers_.clear();
  for (auto& [id, message] : messages_) {
    if (!message.has_ended) end(message, fault);
  }
}

std::vector<int> MessageTable::awaited_by(const Message& message) const {
  if (message.peer != kAnySource) return {message.peer};
  std::vector<int> ranks;
  for (int rank = 0; rank < context_.all_ranks; ++rank) {
    const bool is_other = rank != context_.whole.rank() || context_.all_ranks == 1;
    if (is_other && !departed_.contains(rank)) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace tutti::host
