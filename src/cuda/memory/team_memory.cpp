#include "cuda/memory/team_memory.h"

#include <algorithm>

#include "base/call.h"
#include "base/error.h"
#include "base/log.h"
#include "base/poll_until.h"
#include "base/standard_descriptors.h"
#include "base/thread.h"

namespace tutti::cuda {
namespace {

// Makes the context current, and spares any capture on another thread.
struct InContext {
  explicit InContext(const Context& context) : scope(context.handle()) {}
  driver::ContextScope scope;
  driver::RelaxedCapture relaxed;
};

}  // namespace

// A text that ranks can gather. It is empty where all went well.
using Obstacle = std::array<char, 256>;

// What a rank tells the others about the allocations that hold its buffer.
struct WindowOffer {
  size_t head;  // How far into the first one the buffer begins.
  size_t bytes;
  size_t buffer_bytes;
  size_t allocations;
  size_t gpu_bytes;
  Obstacle obstacle;
};

struct TeamMemory::Attempt {
  // A rank that fails must still meet the others, to tell them. So it only skips its own steps.
  template <typename Step>
  void unless_failed(const Step& step) {
    if (own.obstacle[0] != '\0') return;
    try {
      with_errors_only(step);
    } catch (const Error& error) {
      fmt::format_to_n(own.obstacle.data(), own.obstacle.size() - 1, "on rank {}, {}", rank,
                       error.what());
    }
  }

  int rank;
  void* buffer;  // Null for memory that has no other address than the window's.
  size_t bytes;
  int flags = 0;
  std::vector<driver::PhysicalMemory> allocations = {};
  std::vector<Fd> descriptors = {};
  WindowOffer own = {};
  std::vector<WindowOffer> offers = {};
  size_t head = 0;  // The longest one. Each buffer begins so far into the stretch.
  std::shared_ptr<FlatSpace::Stretch> stretch = std::make_shared<FlatSpace::Stretch>();
  SymmetricWindow window = {};
};

// After an abort, the program's kernels may take a moment to leave their barriers.
TeamMemory::~TeamMemory() {
  if (!space_) return;
  const bool may_be_in_use =
      island_.failed() && (space_->windows() > size_t(has_signals_) || !is_idle_());
  auto free = [&context = context_, space = space_.release(), may_be_in_use]() noexcept {
    try {
      const InContext current(context);
      if (may_be_in_use && driver::runtime().synchronize_context() == driver::kRefusedInCapture) {
        return log::warn(
            "the windows of a failed communicator stay mapped, as a graph is being captured");
      }
      delete space;
    } catch (const std::exception& error) {
      log::info(log::Subsystem::Alloc, "The context has gone before its windows: {}", error.what());
    }
  };
  if (!may_be_in_use) {
    free();
    return;
  }
  try {
    start_thread(free).detach();
  } catch (const std::exception& error) {
    log::warn("the windows of a failed communicator stay mapped: {}", error.what());
  }
}

SymmetricWindow TeamMemory::add(void* buffer, size_t bytes, int flags) {
  const InContext current(context_);
  Attempt attempt{island_.whole().rank(), buffer, bytes, flags};
  attempt.unless_failed([&] {
    auto* const begin = static_cast<std::byte*>(buffer);
    for (std::byte* at = begin; at < begin + bytes;) {
      auto [base, memory] = driver::PhysicalMemory::find_mapped_at(at);
      if (at == begin) attempt.own.head = size_t(begin - base);
      at = base + memory.bytes();
      attempt.allocations.push_back(std::move(memory));
    }
  });
  SymmetricWindow window = share(attempt);
  if (window.handle != nullptr && !has_signals_) {
    constexpr size_t kCounts = size_t{kGpuSignalContexts} * kGpuSignalsPerContext;
    signals_ = add_zeroed(sizeof(SignalCounts) * kCounts * size_t(team_size_));
    has_signals_ = signals_.handle != nullptr;
  }
  return window;
}

SignalCounts* TeamMemory::signal_counts(int at, int of, int32_t signal) const noexcept {
  const auto [context, index] = std::div(signal, OneSided::kSignalsPerContext);
  return reinterpret_cast<SignalCounts*>(signals_.address(at % team_size_, 0)) +
         (context * kGpuSignalsPerContext + index) * team_size_ + of % team_size_;
}

SymmetricWindow TeamMemory::add_zeroed(size_t bytes) {
  const InContext current(context_);
  Attempt attempt{island_.whole().rank(), nullptr, round_up(bytes, driver::kPageBytes)};
  attempt.unless_failed([&] {
    attempt.allocations.push_back(driver::PhysicalMemory::create(context_.device(), attempt.bytes));
  });
  return share(attempt);
}

SymmetricWindow TeamMemory::share(Attempt& attempt) {
  const std::lock_guard lock(adding_);
  const StandardDescriptorGuard guard;
  attempt.unless_failed([&] {
    // A program that runs ahead of its GPU is never idle by itself.
    constexpr std::chrono::seconds kPatience{1};
    if (const std::lock_guard of_space(mutex_); removed_.empty()) return;
    const bool is_idle = poll_until(is_idle_, kPatience);
    const std::lock_guard of_space(mutex_);
    clear_removed(is_idle && !island_.failed());
  });
  if (!compare_buffers(attempt)) return attempt.window;
  if (!find_known_stretch(attempt)) {
    agree_on_offset(attempt);
    map_team(attempt);
    attempt.stretch->allocations = std::move(attempt.allocations);
  }
  attempt.unless_failed([&] { publish(attempt); });
  // Once this returns, every rank's memory is ready for its peers' kernels.
  for (const Obstacle& obstacle : island_.all_gather(attempt.own.obstacle)) {
    if (obstacle[0] == '\0') continue;
    if (attempt.window.handle != nullptr) remove(attempt.window.handle);
    return {.obstacle = obstacle.data()};
  }
  return attempt.window;
}

bool TeamMemory::compare_buffers(Attempt& attempt) {
  attempt.unless_failed([&] {
    for (const driver::PhysicalMemory& memory : attempt.allocations) {
      attempt.descriptors.push_back(memory.export_descriptor());
      attempt.own.bytes += memory.bytes();
    }
    attempt.own.buffer_bytes = attempt.bytes;
    attempt.own.allocations = attempt.allocations.size();
    driver::check(driver::runtime().device_bytes(&attempt.own.gpu_bytes, context_.device()),
                  "reading the size of a GPU's memory");
  });
  attempt.offers = island_.all_gather(attempt.own);
  std::string& obstacle = attempt.window.obstacle;
  for (int peer = 0; peer < island_.size() && obstacle.empty(); ++peer) {
    const WindowOffer& offer = attempt.offers[peer];
    obstacle = offer.obstacle.data();
    attempt.head = std::max(attempt.head, offer.head);
    // Memory is mapped in whole pages.
    const size_t first = attempt.offers[0].head % driver::kPageBytes;
    if (const size_t theirs = offer.head % driver::kPageBytes;
        obstacle.empty() && theirs != first) {
      obstacle = fmt::format(
          "it begins {} bytes into a page of 2 MiB on rank {}, and {} bytes on rank {}; give it "
          "the "
          "same offset on all ranks",
          first, island_.global(0), theirs, island_.global(peer));
    }
  }
  return obstacle.empty();
}

bool TeamMemory::find_known_stretch(Attempt& attempt) {
  const size_t lead = attempt.stretch->lead = attempt.head - attempt.own.head;
  std::shared_ptr<FlatSpace::Stretch> known;
  if (const std::lock_guard lock(mutex_); space_) known = space_->find(attempt.allocations, lead);
  const auto [least, most] =
      std::ranges::minmax(island_.all_gather(known ? known->offset : SIZE_MAX));
  if (!known || least != most) return false;
  attempt.stretch = std::move(known);
  return true;
}

// Ranks deregister on their own, so what is free on one may still be taken on another.
void TeamMemory::agree_on_offset(Attempt& attempt) {
  FlatSpace::Stretch& stretch = *attempt.stretch;
  size_t slot_bytes = 0;
  for (const WindowOffer& offer : attempt.offers) {
    stretch.bytes = std::max(stretch.bytes, attempt.head - offer.head + offer.bytes);
    slot_bytes = std::max(slot_bytes, offer.gpu_bytes);
  }
  attempt.unless_failed([&] {
    const std::lock_guard lock(mutex_);
    if (!space_) space_ = std::make_unique<FlatSpace>(context_, team_size_, slot_bytes);
  });
  for (bool agreed = false; !agreed;) {
    attempt.unless_failed([&] {
      const std::lock_guard lock(mutex_);
      stretch.offset = space_->find_room(stretch.offset, stretch.bytes);
    });
    const auto [least, most] = std::ranges::minmax(island_.all_gather(stretch.offset));
    stretch.offset = most;
    agreed = least == most;
  }
  attempt.unless_failed([&] {
    if (stretch.offset + stretch.bytes <= space_->stride()) return;
    fail(ncclInvalidUsage, "the allocations behind the windows exceed {} GiB; deregister some",
         space_->stride() >> 30);
  });
}

void TeamMemory::map_team(Attempt& attempt) {
  const int first_of_team = island_.whole().rank() - team_rank();
  const int device = context_.device();
  std::vector<size_t> ends;
  for (const WindowOffer& offer : attempt.offers) {
    ends.push_back(attempt.stretch->offset + attempt.head - offer.head);
  }
  const size_t rounds = std::ranges::max(attempt.offers, {}, &WindowOffer::allocations).allocations;
  for (size_t round = 0; round < rounds; ++round) {
    const bool has_one = round < attempt.allocations.size();
    const std::vector<size_t> sizes =
        island_.all_gather(has_one ? attempt.allocations[round].bytes() : 0);
    for (int owner = 0; owner < island_.size(); ++owner) {
      if (sizes[owner] == 0) continue;
      const bool is_own = owner == island_.rank();
      const Fd descriptor =
          island_.broadcast_descriptor(owner, is_own ? attempt.descriptors[round].get() : -1);
      const int slot = island_.global(owner) - first_of_team;
      if (slot < 0 || slot >= team_size_) continue;
      const auto map = [&](const driver::PhysicalMemory& memory) {
        attempt.stretch->mappings.push_back(
            driver::map_memory(memory, space_->address(slot, ends[owner]), {&device, 1}));
      };
      attempt.unless_failed([&] {
        if (is_own) return map(attempt.allocations[round]);
        map(driver::PhysicalMemory::import_from(descriptor, sizes[owner]));
      });
      ends[owner] += sizes[owner];
    }
  }
}

void TeamMemory::publish(Attempt& attempt) {
  const size_t offset = attempt.stretch->offset + attempt.head;
  ncclWindow_vidmem& contents = attempt.window.contents;
  contents.lsaFlatBase = reinterpret_cast<char*>(space_->address(0, offset));
  contents.lsaRank = team_rank();
  contents.worldRank = attempt.rank;
  contents.stride4G = uint32_t(space_->stride() / FlatSpace::kStrideUnit);
  contents.winFlags = uint32_t(attempt.flags);
  for (const WindowOffer& offer :
       std::span(attempt.offers).subspan(island_.rank() - team_rank(), team_size_)) {
    attempt.window.bytes.push_back(offer.buffer_bytes);
  }
  if (attempt.buffer == nullptr) {
    attempt.buffer = space_->address(team_rank(), offset);
    context_.fill(static_cast<std::byte*>(attempt.buffer), 0, attempt.bytes);
    context_.finish();
  }
  const std::lock_guard lock(mutex_);
  attempt.window.handle =
      space_->add(std::move(attempt.stretch), contents, attempt.buffer, attempt.bytes);
}

// PyTorch deregisters on its way to Abort, while its kernels may still wait for a peer. Any work
// for the GPU could then block.
bool TeamMemory::remove(ncclWindow_t handle) {
  const std::lock_guard lock(mutex_);
  if (!space_ || !space_->has(handle) || !removed_.insert(handle).second) return false;
  if (island_.failed() || !is_idle_()) return true;
  const InContext current(context_);
  clear_removed(true);
  return true;
}

void TeamMemory::clear_removed(bool unmaps) {
  for (ncclWindow_t handle : removed_) space_->unlist(handle);
  while (unmaps && !removed_.empty()) space_->remove(removed_.extract(removed_.begin()).value());
}

}  // namespace tutti::cuda
