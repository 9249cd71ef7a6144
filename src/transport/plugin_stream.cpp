#include "transport/plugin_stream.h"

#include <cstring>

namespace tutti {
namespace {

struct TicketedHeader {
  MessageHeader message;
  uint64_t ticket = 0;
};

}  // namespace

void PluginStream::close() noexcept {
  if (connection_ == nullptr) return;
  NetPlugin& plugin = *commons_.plugin;
  for (const auto& registration : registrations_) {
    if (registration) plugin.deregister(connection_, *registration);
  }
  for (const Slots* slots : {&small_, &pieces_}) {
    if (slots->memory) plugin.deregister(connection_, slots->registration);
  }
  void* connection = std::exchange(connection_, nullptr);
  sends() ? plugin.close_sender(connection) : plugin.close_receiver(connection);
}

bool PluginStream::advance() try {
  bool moved = false;
  while (complete()) moved = true;
  while (!refused_ && post()) moved = true;
  return moved;
} catch (const BrokenConnection&) {
  if (!refuses_landed_header()) throw;
  return true;
}

// A sender that disagrees may follow its header with a piece that is larger than the receive for
// it. Some plugins then fail the connection before they have reported the header.
bool PluginStream::refuses_landed_header() noexcept {
  uint64_t message = queue.finished();
  for (uint64_t index = completed_; !sends() && index < posted_; ++index) {
    const Request& request = requests_[index % kMostRequests];
    if (request.has_header) {
      TicketedHeader header;
      std::memcpy(&header, request.buffer.data, sizeof header);
      if (header.ticket != ticket) return false;
      if (!header.message.matches(queue.at(message).header)) {
        refused_ = {queue.at(message).header, header.message};
        return true;
      }
    }
    if (request.ends_message) ++message;
  }
  return false;
}

bool PluginStream::post() {
  if (posted_ - completed_ == kMostRequests) return false;
  if (!prepared_ && next_message_ < queue.pushed()) prepared_ = prepare(queue.at(next_message_));
  if (!prepared_) return false;
  NetPlugin& plugin = *commons_.plugin;
  prepared_->handle = sends() ? plugin.send(connection_, prepared_->buffer)
                              : plugin.receive(connection_, prepared_->buffer);
  if (prepared_->handle == nullptr) return false;
  requests_[posted_++ % kMostRequests] = *prepared_;
  prepared_.reset();
  return true;
}

PluginStream::Request PluginStream::prepare(const QueuedMessage& message) {
  const MessageHeader& header = message.header;
  const bool rides_along =
      header.bytes == 0 || (commons_.small_payloads_ride_along &&
                            sizeof(TicketedHeader) + header.bytes <= small_.slot_bytes);
  const bool same_label = last_header_ && last_header_->call_number == header.call_number &&
                          last_header_->stamp == header.stamp;
  const bool needs_header = rides_along || !same_label;

  Request request = needs_header ? prepare_header(message, rides_along) : prepare_piece(message);
  next_offset_ += request.payload_bytes;
  request.ends_message = next_offset_ == header.bytes;
  if (request.ends_message) {
    ++next_message_;
    next_offset_ = 0;
  }
  return request;
}

PluginStream::Request PluginStream::prepare_header(const QueuedMessage& message,
                                                   bool with_payload) {
  const TicketedHeader header{message.header, ticket};
  const size_t bytes = with_payload ? message.header.bytes : 0;
  // A receive has room for any header's message, so that a wrong one can be read and named.
  const NetBuffer buffer = next_slot(small_, sends() ? sizeof header + bytes : small_.slot_bytes);
  if (sends()) {
    auto* slot = static_cast<std::byte*>(buffer.data);
    std::memcpy(slot, &header, sizeof header);
    std::copy_n(message.data, bytes, slot + sizeof header);
  } else {
    std::memset(buffer.data, 0, sizeof header);
  }
  last_header_ = message.header;
  return {.buffer = buffer, .copy_to = message.data, .payload_bytes = bytes, .has_header = true};
}

PluginStream::Request PluginStream::prepare_piece(const QueuedMessage& message) {
  std::byte* data = message.data + next_offset_;
  const size_t left = message.header.bytes - next_offset_;
  const size_t bytes = std::min(left, pieces_.slot_bytes);
  if (message.memory != NetworkMemory::Unregistered) {
    // One flush covers all that came before it.
    const bool on_gpu = commons_.regions[size_t(message.memory)].place == MemoryPlace::Gpu;
    return {.buffer = {data, bytes, registration_of(message.memory)},
            .payload_bytes = bytes,
            .awaits_flush = on_gpu && commons_.flushes && !sends() && bytes == left};
  }
  const NetBuffer buffer = next_slot(bytes <= small_.slot_bytes ? small_ : pieces_, bytes);
  if (sends()) std::memcpy(buffer.data, data, bytes);
  return {.buffer = buffer, .copy_to = data, .payload_bytes = bytes};
}

NetBuffer PluginStream::next_slot(Slots& slots, size_t bytes) {
  if (!slots.memory) {
    const size_t total = kMostRequests * slots.slot_bytes;
    Mapping memory = map_private_memory(total);
    slots.registration =
        commons_.plugin->register_memory(connection_, memory.get(), total, false, -1);
    slots.memory = std::move(memory);
  }
  return {slots.memory.get() + posted_ % kMostRequests * slots.slot_bytes, bytes,
          slots.registration};
}

void* PluginStream::registration_of(NetworkMemory memory) {
  if (size_t(memory) >= registrations_.size()) registrations_.resize(commons_.regions.size());
  std::optional<void*>& registration = registrations_[size_t(memory)];
  if (!registration) {
    const NetRegion& region = commons_.regions[size_t(memory)];
    registration =
        commons_.plugin->register_memory(connection_, region.data, region.bytes,
                                         region.place == MemoryPlace::Gpu, region.dma_buffer.get());
  }
  return *registration;
}

bool PluginStream::complete() {
  if (completed_ == posted_ || refused_) return false;
  Request& request = requests_[completed_ % kMostRequests];
  const std::optional<size_t> bytes = commons_.plugin->test(request.handle);
  if (!bytes) return false;
  // A flush takes its receive's place, with nothing left to check.
  const bool carried_data = request.has_header || request.payload_bytes > 0;
  if (!sends() && carried_data && !check_arrival(request, *bytes)) return false;
  if (request.awaits_flush) {
    request = {.handle = commons_.plugin->flush(connection_, request.buffer), .ends_message = true};
    if (request.handle != nullptr) return true;
  }
  ++completed_;
  if (request.ends_message) queue.pop();
  return true;
}

bool PluginStream::check_arrival(const Request& request, size_t bytes) {
  const MessageHeader& expected = queue.front().header;
  const auto* data = static_cast<const std::byte*>(request.buffer.data);
  const size_t header_bytes = request.has_header ? sizeof(TicketedHeader) : 0;
  TicketedHeader header{expected, ticket};
  if (request.has_header && bytes >= header_bytes) std::memcpy(&header, data, header_bytes);
  if (bytes < header_bytes || header.ticket != ticket) {
    throw BrokenConnection(ncclRemoteError, "the network plugin connected another sender");
  }
  MessageHeader& arrived = header.message;
  if (!arrived.matches(expected) || bytes != header_bytes + request.payload_bytes) {
    if (arrived.matches(expected)) arrived.bytes = bytes;
    refused_ = {expected, arrived};
    return false;
  }
  if (request.copy_to != nullptr) {
    std::copy_n(data + header_bytes, request.payload_bytes, request.copy_to);
  }
  return true;
}

}  // namespace tutti
