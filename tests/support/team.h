// Who is in a communicator, on which hosts, and the handles that one thread holds to it.
#pragma once

#include <tutti.h>

#include <map>
#include <string>
#include <vector>

#include "support/operation.h"
#include "support/placement.h"

namespace tutti::test {

class Team {
 public:
  // `members` are world ranks, in the communicator's order, and `hosts` has a name per world rank.
  Team(tuttiKind_t kind, bool blocking, std::vector<int> members, std::vector<std::string> hosts,
       Environment settings);
  // On the same hosts and with the same settings, but with no handle.
  Team with_members(std::vector<int> members) const {
    return {kind_, blocking_, std::move(members), hosts_, settings_};
  }
  // The teams that a split gives, in the order of their colors. Both lists have an entry per
  // member.
  std::vector<Team> divide(const std::vector<int>& colors, const std::vector<int>& keys) const;

  tuttiKind_t kind() const { return kind_; }
  bool blocking() const { return blocking_; }
  int size() const { return int(members_.size()); }
  const std::vector<int>& members() const { return members_; }
  const std::string& host_of(int position) const { return hosts_[members_[position]]; }
  // -1 and null for a rank that is no member.
  int position_of(int rank) const;
  int position_of(const Rank& rank) const { return position_of(rank.number()); }
  ncclComm_t handle(const Rank& rank) const;
  // Where a call that makes the communicator is to store a world rank's handle.
  ncclComm_t* place_for_handle(int rank) { return &handles_[rank]; }

  // The lowest position that shares a host with this one.
  int first_on_host_of(int position) const;
  // Whether Tutti promises the order of reduction that the reference follows.
  bool keeps_order() const;
  // The call, or where no order is promised, one like it whose result depends on none.
  Operation made_predictable(Operation operation) const;
  std::string describe() const;

  // Turns a non-blocking communicator's ncclInProgress into the outcome.
  ncclResult_t settle(ncclResult_t result) const;
  // The first error among the handles.
  ncclResult_t async_error() const;

 protected:
  std::map<int, ncclComm_t> handles_;  // By world rank.

 private:
  tuttiKind_t kind_;
  bool blocking_;
  std::vector<int> members_;
  std::vector<std::string> hosts_;
  Environment settings_;
};

// Those of the process's variables that a team needs to know.
Environment settings_in_force();

}  // namespace tutti::test
