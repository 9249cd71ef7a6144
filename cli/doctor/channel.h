// Connections between the processes of `tutti doctor`. They are opened as the library opens its
// own, so a caller must prove a token before anything else of it is read.
#pragma once

#include <span>

#include "common/json.h"
#include "control/rpc/dialler.h"
#include "control/rpc/doorway.h"

namespace tutti::cli::doctor {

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

// A Doorway, and the callers that it has let in.
class Entrance {
 public:
  struct Guest {
    Socket socket;
    Token token;
  };

  Entrance(uint64_t local_name, FindToken find);
  Entrance(const Entrance&) = delete;
  Entrance& operator=(const Entrance&) = delete;

  // Returns the addresses with their ports.
  std::vector<SocketAddress> listen_on(const std::vector<SocketAddress>& addresses);
  // Waits a moment for a caller, or for the others in the set.
  std::vector<Guest> admit(PollSet& set);

 private:
  std::vector<Guest> guests_;
  Doorway doorway_;
  Listeners listeners_;
};

// A whole number from another process, or `otherwise` if it is none or out of range.
int integer_from(const Json& json, int otherwise = -1);

}  // namespace tutti::cli::doctor
