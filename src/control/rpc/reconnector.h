// All of a process's TCP streams, and their repair. Everything here needs the control mutex.
#pragma once

#include <map>
#include <set>

#include "control/rpc/doorway.h"
#include "control/rpc/repair.h"

namespace tutti {

class Reconnector {
 public:
  Reconnector(Waker& waker, const Doorway& doorway);

  // A dialler that tells the other end where to call back.
  Dialler dialler(const Endpoint& endpoint, const Origin& origin) const;
  // The stream is looked after until it is closed.
  std::shared_ptr<Stream> open(Connection connection, Encryption encryption);

  // For calls that resume a stream. admit() is false for any other token.
  std::optional<Token> find(uint64_t name) const noexcept;
  bool admit(Connection& connection, const Token& token);

  void add_to(PollSet& set) const;
  void advance(bool tick);
  // Closes the streams that are left.
  void clear() noexcept;

 private:
  struct Entry {
    Repair repair;
    Listeners listeners;  // The other end may call them for as long as the stream lives.
  };

  void alert(uint64_t name) noexcept;
  void examine_some();

  Waker& waker_;
  const Doorway& doorway_;
  std::map<uint64_t, Entry> entries_;  // By the name of the token.
  std::set<uint64_t> attended_;
  uint64_t examined_until_ = 0;

  std::mutex alerts_mutex_;  // Taken with a stream's mutex held.
  std::vector<uint64_t> alerts_;
};

}  // namespace tutti
