#pragma once

#include <chrono>
#include <map>
#include <vector>

namespace tutti::cli {

// Decides which signals the program still needs. Terminals and launchers signal a whole process
// group, and a second SIGINT or SIGUSR1 would interrupt the handling of the first. So a signal that
// reached both `tutti run` and its keeper has reached the group, and one that reached either has
// not.
class SignalRelay {
 public:
  enum class Receiver { Command, Keeper };
  struct Due {
    int signal;
    bool has_reached_group;
  };

  void note(int signal, Receiver receiver);
  bool is_waiting() const { return !waiting_.empty(); }
  std::vector<Due> take_due();

 private:
  struct Sighting {
    Receiver first;
    std::chrono::steady_clock::time_point time;
    bool by_both = false;
  };

  std::map<int, Sighting> waiting_;
};

}  // namespace tutti::cli
