#include "support/board.h"

#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>

#include "support/system.h"

namespace tutti::test {
namespace {

constexpr int kReportsShownPerWorker = 3;

Board* process_board = nullptr;
thread_local Seat* thread_seat = nullptr;

}  // namespace

void Bell::ring() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX);
}

void Bell::wait_until(const std::function<bool()>& condition) {
  const timespec interval{.tv_sec = 0, .tv_nsec = 20'000'000};
  for (uint32_t seen = rings_; !condition(); seen = rings_) {
    syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, &interval);
  }
}

std::string Board::log_of_round() const { return read_from(log_fd, log_start); }

void take_board(Board& board) { process_board = &board; }
void take_seat(Seat& seat) { thread_seat = &seat; }

void report(std::string_view text, bool always) {
  if (!always && thread_seat != nullptr && thread_seat->reports++ >= kReportsShownPerWorker) return;
  const size_t index = process_board->report_count++;
  if (index >= process_board->reports.size()) return;
  const char* name = thread_seat == nullptr ? "a side thread" : thread_seat->name.data();
  store_text(process_board->reports[index], fmt::format("{}: {}", name, text));
}

void halt(std::string_view text) {
  report(text, true);
  process_board->halted = true;
  process_board->round_bell.ring();
  // Unwinding would run destructors that wait for peers.
  for (;;) pause();
}

void note_activity(std::string_view text) {
  if (thread_seat == nullptr) return;
  store_text(thread_seat->activity, text);
  ++thread_seat->steps;
}

}  // namespace tutti::test
