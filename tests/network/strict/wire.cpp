#include "wire.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace strict {
namespace {

constexpr size_t kLengthBytes = sizeof(size_t);

size_t bytes_moved(ssize_t result) {
  if (result > 0) return size_t(result);
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  throw Failure{ncclRemoteError};
}

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "strict plugin: broken rule: %s\n", rule);
  throw Failure{ncclInvalidUsage};
}

bool is_set_to(const char* variable, std::string_view value) {
  const char* text = getenv(variable);
  return text != nullptr && text == value;
}

void fail_if_asked(const char* function) {
  if (is_set_to("STRICT_NET_FAIL", function)) throw Failure{ncclSystemError};
}

Connection::~Connection() {
  // Unread credits would make the kernel reset the connection, and drop what is still to be sent.
  char credit = 0;
  while (sends_ && recv(socket_, &credit, 1, MSG_DONTWAIT) > 0) continue;
  close(socket_);
}

Region* Connection::add_region(void* data, size_t bytes, int kind) {
  fail_if_asked("regMr");
  if (kind == NCCL_PTR_CUDA) fail_if_asked("gpu");
  counts().registered_bytes += bytes;
  require(data != nullptr && bytes > 0, "registered memory is not empty");
  require(kind == NCCL_PTR_HOST || (kind == NCCL_PTR_CUDA && getenv("STRICT_NET_GPU") != nullptr),
          "memory is of a kind that the device supports");
  return &regions_.emplace_back(Region{static_cast<char*>(data), bytes, kind});
}

void Connection::remove_region(const void* region) {
  require(regions_.remove_if([&](const Region& each) { return &each == region; }) == 1,
          "memory is deregistered once, on its own connection");
}

void Connection::check_closing(bool as_sender) const {
  require(as_sender == sends_, "a connection is closed by the function for its direction");
  require(regions_.empty(), "memory is deregistered before its connection closes");
}

const Region& Connection::region_around(void* data, size_t bytes, const void* region) const {
  const auto found = std::find_if(regions_.begin(), regions_.end(),
                                  [&](const Region& each) { return &each == region; });
  require(found != regions_.end(), "a buffer is registered on the connection that uses it");
  const char* begin = static_cast<char*>(data);
  require(begin >= found->data && begin + bytes <= found->data + found->bytes,
          "a buffer lies within its registration");
  return *found;
}

Request& Connection::claim_request() {
  const auto free = std::find_if(requests_.begin(), requests_.end(),
                                 [](const Request& each) { return !each.in_flight; });
  require(free != requests_.end(), "at most NCCL_NET_MAX_REQUESTS are in flight");
  *free = {};
  free->connection = this;
  free->in_flight = true;
  return *free;
}

bool Connection::take_credit() {
  char credit = 0;
  return bytes_moved(sends_ ? recv(socket_, &credit, 1, MSG_DONTWAIT)
                            : send(socket_, &credit, 1, MSG_DONTWAIT | MSG_NOSIGNAL)) == 1;
}

Request* Connection::post(bool sends, void* data, size_t bytes, const void* region) {
  require(sends == sends_, "a connection carries one direction");
  const bool on_gpu = region_around(data, bytes, region).kind == NCCL_PTR_CUDA;
  if (++posts_ % 5 == 0 || !take_credit()) return nullptr;
  Request& request = claim_request();
  request.data = static_cast<char*>(data);
  request.bytes = bytes;
  request.on_gpu = on_gpu;
  on_the_wire_.push_back(&request);
  if (!sends) {
    ++counts().receives;
    counts().receive_bytes += bytes;
  }
  return &request;
}

Request* Connection::flush(void* data, size_t bytes, const void* region) {
  require(!sends_ && region_around(data, bytes, region).kind == NCCL_PTR_CUDA,
          "only received GPU memory is flushed");
  Request& request = claim_request();
  request.is_flush = true;
  ++counts().flushes;
  return &request;
}

// A send reads its buffer as late as it can.
bool Connection::move(Request& request) {
  std::vector<char>& frame = request.frame;
  if (frame.empty()) {
    frame.resize(kLengthBytes + (sends_ ? request.bytes : 0));
    std::memcpy(frame.data(), &request.bytes, kLengthBytes);
    if (sends_ && request.on_gpu) {
      copy_with_gpu(frame.data() + kLengthBytes, request.data, request.bytes, request.data);
    } else if (sends_) {
      std::memcpy(frame.data() + kLengthBytes, request.data, request.bytes);
    }
  }
  while (request.moved < frame.size()) {
    char* rest = frame.data() + request.moved;
    const size_t left = frame.size() - request.moved;
    const size_t moved = bytes_moved(sends_ ? send(socket_, rest, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                            : recv(socket_, rest, left, MSG_DONTWAIT));
    if (moved == 0) return false;
    request.moved += moved;
    if (sends_ || request.moved != kLengthBytes) continue;
    const size_t room = request.bytes;
    std::memcpy(&request.bytes, frame.data(), kLengthBytes);
    if (request.bytes > room) throw Failure{ncclInvalidUsage};  // The ranks disagree.
    frame.resize(kLengthBytes + request.bytes);
  }
  if (!sends_ && !request.on_gpu) {
    std::memcpy(request.data, frame.data() + kLengthBytes, request.bytes);
  }
  return true;
}

bool Connection::test(Request& request) {
  fail_if_asked("test");
  require(request.in_flight, "a request is not tested once it is done");
  while (!on_the_wire_.empty() && move(*on_the_wire_.front())) {
    on_the_wire_.front()->is_done = true;
    on_the_wire_.pop_front();
  }
  if (!request.is_flush && !request.is_done) return false;
  if (!sends_ && request.on_gpu) unflushed_.push_back({request.data, std::move(request.frame)});
  if (request.is_flush || getenv("STRICT_NET_ORDERED") != nullptr) {
    for (const Hidden& hidden : std::exchange(unflushed_, {})) {
      copy_with_gpu(hidden.data, hidden.frame.data() + kLengthBytes,
                    hidden.frame.size() - kLengthBytes, hidden.data);
    }
  }
  request.in_flight = false;
  return true;
}

}  // namespace strict
