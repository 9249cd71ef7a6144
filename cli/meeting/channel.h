// A connection between two processes of a job of the command.
#pragma once

#include <span>

#include "common/json.h"
#include "control/messages/clock.h"
#include "transport/socket.h"

namespace tutti::cli {

Moment deadline_in(double seconds);

// Each call throws Error if the connection fails, or if it would have to wait past the deadline.
class Channel {
 public:
  static constexpr uint32_t kLongestMessage = 1 << 20;

  explicit Channel(Socket socket) : socket_(std::move(socket)) {}
  int fd() const { return socket_.fd(); }

  void write(std::span<const std::byte> bytes, Moment deadline) const;
  // At least one byte.
  size_t read_some(std::span<std::byte> bytes, Moment deadline) const;
  void read(std::span<std::byte> bytes, Moment deadline) const;

  void send(const Json& message, Moment deadline) const;
  Json receive(Moment deadline) const;

 private:
  void await(short events, Moment deadline) const;

  Socket socket_;
};

// A whole number from another process, or `otherwise` if it is none or out of range.
int integer_from(const Json& json, int otherwise = -1);

}  // namespace tutti::cli
