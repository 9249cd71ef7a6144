// A program may open NVIDIA's libnccl by its path while Tutti is preloaded. That library calls some
// of its own entry points by name, and the loader binds those calls to Tutti, which knows nothing
// of its handles or groups. So each entry point hands such a call back to where it came from.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

// Opens the body of an entry point, with its name and its arguments.
#define TUTTI_HAND_BACK(name, ...)                                                        \
  if (static constinit ::tutti::api::ForeignTwin twin(#name);                             \
      void* theirs = twin.find(reinterpret_cast<uintptr_t>(__builtin_return_address(0)))) \
  return reinterpret_cast<decltype(&(name))>(theirs)(__VA_ARGS__)

namespace tutti::api {

// Another libnccl's version of one entry point.
class ForeignTwin {
 public:
  constexpr explicit ForeignTwin(const char* name) noexcept : name_(name) {}

  // Null unless the caller is such a library. A caller that has been seen before costs one load.
  void* find(uintptr_t caller) noexcept {
    if (slot_of(caller).load(std::memory_order_relaxed) == caller) [[likely]]
      return nullptr;
    return look_up(caller);
  }

 private:
  static std::atomic<uintptr_t>& slot_of(uintptr_t caller) noexcept {
    static constinit std::array<std::atomic<uintptr_t>, 1024> ordinary_callers{};
    return ordinary_callers[(caller >> 2) % ordinary_callers.size()];
  }
  [[gnu::cold]] void* look_up(uintptr_t caller) noexcept;

  const char* name_;
  // The first that was found, and its library's addresses. Storing `end_` publishes all three.
  std::atomic<void*> function_{nullptr};
  uintptr_t begin_ = 0;
  std::atomic<uintptr_t> end_{0};
};

}  // namespace tutti::api
