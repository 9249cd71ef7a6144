#include "meeting/channel.h"

#include <arpa/inet.h>
#include <poll.h>

#include <climits>
#include <system_error>

namespace tutti::cli {
namespace {

size_t bytes_moved_by(const Transfer& step) {
  if (step.error != 0) fail(ncclRemoteError, "{}", std::generic_category().message(step.error));
  return step.bytes;
}

}  // namespace

Moment deadline_in(double seconds) { return seconds_after(ControlClock::now(), seconds); }

void Channel::await(short events, Moment deadline) const {
  const double left = -seconds_since(deadline);
  if (left <= 0) fail(ncclTimeout, "no answer in time");
  pollfd wait{socket_.fd(), events, 0};
  poll(&wait, 1, int(std::min(left, 1.0) * 1000) + 1);
}

void Channel::write(std::span<const std::byte> bytes, Moment deadline) const {
  while (!bytes.empty()) {
    const size_t sent = bytes_moved_by(socket_.send(bytes));
    if (sent == 0) await(POLLOUT, deadline);
    bytes = bytes.subspan(sent);
  }
}

size_t Channel::read_some(std::span<std::byte> bytes, Moment deadline) const {
  for (;; await(POLLIN, deadline)) {
    if (const size_t received = bytes_moved_by(socket_.receive(bytes))) return received;
  }
}

void Channel::read(std::span<std::byte> bytes, Moment deadline) const {
  while (!bytes.empty()) bytes = bytes.subspan(read_some(bytes, deadline));
}

void Channel::send(const Json& message, Moment deadline) const {
  std::string frame = message.dump();
  const uint32_t length = htonl(uint32_t(frame.size()));
  frame.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  write(std::as_bytes(std::span(frame)), deadline);
}

Json Channel::receive(Moment deadline) const {
  uint32_t length = 0;
  read(std::as_writable_bytes(std::span(&length, 1)), deadline);
  length = ntohl(length);
  if (length > kLongestMessage) fail(ncclRemoteError, "a message of {} bytes is too long", length);
  std::string text(length, '\0');
  read(std::as_writable_bytes(std::span(text)), deadline);
  try {
    return Json::parse(text);
  } catch (const std::runtime_error& error) {
    fail(ncclRemoteError, "{}", error.what());
  }
}

int integer_from(const Json& json, int otherwise) {
  const double number = json.number().value_or(-1);
  return number >= 0 && number <= INT_MAX ? int(number) : otherwise;
}

}  // namespace tutti::cli
