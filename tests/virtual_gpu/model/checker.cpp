#include <array>
#include <iostream>
#include <sstream>

#include "virtual_gpu/model/model.h"
// It defines new, delete and more as macros.
#include <relacy/relacy.hpp>

namespace model {
namespace {

const Scenario* scenario = nullptr;
Flaw flaw = Flaw::None;

// One execution. A word that is accessed as a flag is one of Relacy's atomics, and starts at 0. One
// that is accessed weakly stays in place, and a variable beside it finds its data races.
struct Run : rl::test_suite<Run, kCpu + 1> {
  struct Word {
    const void* place = nullptr;
    rl::atomic<uint64_t> flag;
    rl::var<int> data;
  };
  struct Actor {
    unsigned thread, threads, blocks;
  };

  void before() {
    current = this;
    reset_memory();
    for (Word& word : words) {
      word.flag($).store(0, rl::mo_relaxed);
      word.data($) = 0;
    }
  }
  void thread(unsigned actor) { scenario->play(int(actor)); }

  Word& word_at(const void* place) {
    for (Word& word : words) {
      if (word.place == nullptr) word.place = place;
      if (word.place == place) return word;
    }
    std::cerr << "The scenario uses too many words.\n";
    std::abort();
  }
  Actor& actor() { return actors[rl::thread_index()]; }

  static Run* current;
  std::array<Word, 96> words;
  std::array<Actor, kCpu + 1> actors{};
  uint64_t time = 0;
};
Run* Run::current = nullptr;

size_t whole_bytes(size_t bytes) {
  return std::min<size_t>(bytes, flaw == Flaw::TornWords ? 4 : 8);
}

// Relacy prints the failing execution, load by load.
bool holds(const Scenario& checked, Flaw with, std::ostream& report) {
  std::ostream silence(nullptr);
  scenario = &checked;
  flaw = with;
  rl::test_params parameters;
  parameters.iteration_count = checked.runs;
  parameters.execution_depth_limit = 100000;
  parameters.output_stream = &report;
  parameters.progress_stream = &silence;
  return rl::simulate<Run>(parameters);
}

}  // namespace

void expect(bool holds) { RL_ASSERT(holds); }
void act_as(unsigned thread, unsigned threads, unsigned blocks) {
  Run::current->actor() = {thread, threads, blocks};
}

}  // namespace model

namespace vgpu {

using model::Flaw;
using model::Run;

Index thread_index() { return {Run::current->actor().thread, 0, 0}; }
Index block_index() { return {0, 0, 0}; }
Index block_size() { return {Run::current->actor().threads, 1, 1}; }
Index grid_size() { return {Run::current->actor().blocks, 1, 1}; }

// The ranks are on different GPUs, so nothing of a narrower scope than the system's orders them.
Bits load_bits(const void* place, size_t bytes, Order order) {
  Bits value = 0;
  if (order == Order::Weak) {
    Run::current->word_at(place).data($).load();
    __builtin_memcpy(&value, place, bytes);
    return value;
  }
  const bool acquires = order == Order::Acquire && model::flaw != Flaw::NoAcquire;
  for (size_t at = 0; at < bytes; at += model::whole_bytes(bytes)) {
    Run::Word& word = Run::current->word_at(static_cast<const char*>(place) + at);
    value |= Bits{word.flag($).load(acquires ? rl::mo_acquire : rl::mo_relaxed)} << 8 * at;
  }
  return value;
}

void store_bits(void* place, Bits value, size_t bytes, Order order) {
  if (order == Order::Weak) {
    Run::current->word_at(place).data($) = 0;
    __builtin_memcpy(place, &value, bytes);
    return;
  }
  const size_t whole = model::whole_bytes(bytes);
  for (size_t at = 0; at < bytes; at += whole) {
    const uint64_t part = uint64_t(value >> 8 * at) & ~uint64_t{0} >> (64 - 8 * whole);
    Run::current->word_at(static_cast<char*>(place) + at).flag($).store(part, rl::mo_relaxed);
  }
}

uint64_t update_bits(void* place, size_t /*bytes*/, Scope /*scope*/, Change change, uint64_t a,
                     uint64_t b) {
  rl::atomic<uint64_t>& flag = Run::current->word_at(place).flag;
  uint64_t old = flag($).load(rl::mo_relaxed);
  while (!flag($).compare_exchange_strong(old, change(old, a, b), rl::mo_relaxed)) continue;
  return old;
}

void fence(Scope scope, bool is_full) {
  if (scope != Scope::System || model::flaw == Flaw::NoFences) return;
  const bool is_sequential = is_full && model::flaw != Flaw::NoFullFences;
  rl::atomic_thread_fence(is_sequential ? rl::mo_seq_cst : rl::mo_acq_rel, $);
}

Votes meet_block(bool vote, int /*barrier*/, int /*threads*/) { return {int(vote), 1}; }
Exchange meet_warp(Lanes /*mask*/, uint64_t value, unsigned /*source*/) {
  return {value, Lanes(value != 0)};
}
void pass_load() {}
void pass_store() {}
void nap() {}
uint64_t read_timer() { return Run::current->time += 100000; }

void trap() {
  model::expect(false);
  std::abort();
}

}  // namespace vgpu

int main() {
  const std::array<const char*, 5> flaws{"", "no fences", "no full fences", "no acquiring loads",
                                         "words that tear"};
  int failures = 0;
  for (const model::Scenario& scenario : model::scenarios()) {
    std::cout << "==== " << scenario.name << std::endl;
    failures += int(!model::holds(scenario, model::Flaw::None, std::cout));
    for (const model::Flaw flaw : scenario.fatal_flaws) {
      std::ostream silence(nullptr);
      const bool survives = model::holds(scenario, flaw, silence);
      std::cout << "With " << flaws[size_t(flaw)]
                << (survives ? " it should fail, but DOES NOT\n" : " it fails, as it should\n");
      failures += int(survives);
    }
  }
  return failures == 0 ? 0 : 1;
}
