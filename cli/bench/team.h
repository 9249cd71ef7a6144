// Barriers and small exchanges among the threads of a run, apart from the library under test.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "bench/meeting.h"
#include "bench/progress.h"

namespace tutti::cli::bench {

class Team {
 public:
  Team(const Plan& plan, int member, Progress& progress)
      : plan_(plan), member_(member), progress_(progress) {}

  void join();
  int member() const { return member_; }

  // Every member's value, in order.
  template <typename Value>
  std::vector<Value> gather(const Value& own) {
    static_assert(std::is_trivially_copyable_v<Value>);
    std::vector<Value> all(size_t(plan_.layout.all_threads()), own);
    exchange(std::as_writable_bytes(std::span(all)));
    return all;
  }

  void barrier() { gather(char{}); }

  // A barrier that returns when timing starts. Members that share a clock agree on that moment, so
  // the order in which they are released or scheduled hides no time.
  Clock::time_point start_together(bool share_clock);

 private:
  void exchange(std::span<std::byte> slots);
  void send_to(size_t link, std::span<const std::byte> bytes);
  void receive_from(size_t link, std::span<std::byte> bytes);
  int rank_behind(size_t link) const;

  const Plan& plan_;
  int member_;
  Progress& progress_;
  std::vector<Channel> links_;
  bool is_about_to_start_ = false;
};

}  // namespace tutti::cli::bench
