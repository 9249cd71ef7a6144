// Makes the C library fail for the code under test. This program defines malloc and the wrappers of
// the system calls that the library makes, and each first asks whether it is the one to fail.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace tutti::guest {

// A place from which one of those functions is called, told apart by a few frames of its stack.
// Forked ranks have the same addresses, so one run's sites can be aimed at in the next.
struct CallSite {
  uint64_t hash;
  const char* function;
};

// In memory that the test shares with the rank.
struct Injection {
  static constexpr size_t kMostSites = 1 << 15;

  CallSite target{};      // With none, the sites are recorded.
  bool persists = false;  // The function goes on failing from then on, wherever it is called.
  std::atomic<bool> has_struck{false};
  std::atomic<bool> has_sent{false};  // Some peer may have heard of the rank.
  std::array<std::atomic<uint64_t>, kMostSites> hashes{};
  std::array<const char*, kMostSites> functions{};
};

// For all threads of this process, until it is called with null. The stack of the call that fails
// is printed, and so is that of a crash.
void inject(Injection* injection);

}  // namespace tutti::guest
