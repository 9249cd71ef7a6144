#include "meeting/entrance.h"

namespace tutti::cli {

Entrance::Entrance(uint64_t local_name, FindToken find)
    : doorway_(
          local_name,
          {.find = std::move(find),
           .admit =
               [this](Handshake& handshake) {
                 guests_.push_back({handshake.take_connection().socket, handshake.token()});
               },
           .out_of_descriptors = [](const Error& shortage) { throw shortage; },
           .on_accepted = [](const Socket& caller) { return !caller.is_with_another_user(); }}) {}

std::vector<SocketAddress> Entrance::listen_on(const std::vector<SocketAddress>& addresses) {
  listeners_ = doorway_.listen_on(addresses);
  return addresses_of(listeners_);
}

std::vector<Entrance::Guest> Entrance::admit(PollSet& set) {
  doorway_.add_to(set);
  set.wait(kControlTick);
  doorway_.advance(set);
  return std::exchange(guests_, {});
}

}  // namespace tutti::cli
