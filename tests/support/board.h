// The memory through which a world's threads meet and report, apart from the library under test.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tutti::test {

class Worker;
using Body = std::function<void(Worker&)>;

inline constexpr int kMaxWorkers = 64;

template <size_t Capacity>
void store_text(std::array<char, Capacity>& destination, std::string_view text) {
  destination[text.copy(destination.data(), Capacity - 1)] = '\0';
}

// Lets threads of any process sleep until shared state changes.
class Bell {
 public:
  void ring();
  // Also looks every 20 ms, for changes that ring no bell.
  void wait_until(const std::function<bool()>& condition);

 private:
  std::atomic<uint32_t> rings_{0};
};

// One worker's state.
struct Seat {
  std::atomic<int> pid{0};
  std::atomic<uint32_t> rounds_done{0};
  std::atomic<uint64_t> barriers_reached{0};
  std::atomic<uint64_t> steps{0};  // Grows while the worker makes progress.
  std::atomic<int> reports{0};     // In this round.
  std::atomic<bool> gone{false};   // Killed on purpose.
  std::array<char, 32> name{};
  std::array<char, 72> host{};  // When the latest communicator was made.
  std::array<char, 256> activity{};
};

struct Board {
  int workers = 0;
  std::array<Seat, kMaxWorkers> seats;
  Bell barrier_bell;

  // In each round, every worker runs `body`. A null body ends the world.
  std::atomic<uint32_t> round{0};
  std::atomic<const Body*> body{nullptr};
  Bell round_bell;
  std::atomic<bool> halted{false};

  std::atomic<size_t> report_count{0};
  std::array<std::array<char, 1024>, 24> reports{};

  std::atomic<const char*> skip_reason{nullptr};  // A literal, for this round.

  std::array<std::byte, 256> mailbox{};
  std::atomic<double> marked_time{0};  // For a test to note when something happened.

  // Everything that the ranks print.
  int log_fd = -1;
  std::atomic<size_t> log_start{0};
  std::string log_of_round() const;

  // Where the serial reference keeps its copy of every rank's memory.
  std::byte* model = nullptr;
  size_t model_bytes = 0;
};

// Directs this process's reports to `board`, and this thread's to `seat`.
void take_board(Board& board);
void take_seat(Seat& seat);

// These work on any thread of a world, as do GoogleTest's EXPECT and ASSERT.
// Fails the test and goes on. Only a worker's first few reports are shown, unless `always`.
void report(std::string_view text, bool always = false);
// Fails the test and ends the world.
[[noreturn]] void halt(std::string_view text);
// Says what to show if the world hangs or crashes now, and counts as progress.
void note_activity(std::string_view text);

}  // namespace tutti::test
