// Builds the tree of a large init. Its ranks know nothing but a unique id, so each calls the id's
// maker once, and is sent on to a rank that came before it. Everything here needs the control
// mutex.
#pragma once

#include <map>

#include "control/process/parent_link.h"

namespace tutti {

class Referrals {
 public:
  Referrals() = default;
  Referrals(const Referrals&) = delete;
  Referrals& operator=(const Referrals&) = delete;
  ~Referrals();

  // The relays for a guest that has made an offer, from the lowest up. With none, it stays here.
  std::vector<wire::Node> place(const wire::Attend& attend);
  // Null unless a guest with that seat was placed.
  const std::string* name_of(int seat) const noexcept;
  // That seat's part has come up the tree, so the tree now watches its guest.
  void note_arrival(int seat) noexcept;
  // Once a tick. Nobody has a link to a guest on its way to a relay, so this calls the slow ones.
  std::optional<Fault> find_lost_guest(const Dial& dial, uint64_t own_host_key);

 private:
  struct Traveller {
    size_t node;
    Moment since = ControlClock::now();
    std::shared_ptr<Link> watch = nullptr;
  };

  const uint64_t scope_ = random_key();
  std::vector<wire::Node> nodes_{1};  // In order of arrival, after one that stands for the maker.
  std::map<int, size_t> node_of_seat_;
  std::map<int, Traveller> travellers_;  // By seat.
  std::optional<Fault> loss_;
};

}  // namespace tutti
