#include "control/session/put_ledger.h"

#include "base/error.h"
#include "control/session/attendance.h"

namespace tutti {

void PutLedger::add_window(uint32_t number, std::span<std::byte> memory) {
  windows_.emplace(number, memory);
  last_window_ = number;
}

// A program may deregister a window without waiting for the puts to it. They are dropped, and only
// a wait for their signals is an error.
std::byte* PutLedger::place_of(int peer, const OneSided& put, size_t bytes) {
  if (bytes == 0) return nullptr;
  const auto found = windows_.find(put.window);
  if (found == windows_.end()) {
    Signals& signals = signals_[{peer, put.signal}];
    if (!signals.first_lost) {
      signals.first_lost = signals.arrived;
      signals.lost_window = put.window;
    }
    return nullptr;
  }
  const std::span<std::byte> window = found->second;
  if (put.offset > window.size() || bytes > window.size() - put.offset) {
    throw FaultError(Fault{
        ncclInvalidUsage, -1,
        fmt::format(
            "rank {} put {} bytes at offset {}, outside window {} of rank {}, which has {} bytes; "
            "register windows of one size, in one order, on all ranks",
            peer, bytes, put.offset, put.window, rank_, window.size())});
  }
  return window.data() + put.offset;
}

bool PutLedger::take_signals(int peer, int32_t signal, uint64_t count) {
  Signals& signals = signals_[{peer, signal}];
  if (signals.arrived - signals.taken < count) return false;
  if (signals.first_lost && *signals.first_lost < signals.taken + count) {
    throw FaultError(Fault{
        ncclInvalidUsage, -1,
        fmt::format(
            "rank {} waited for a put from rank {} that came after it had deregistered window {}; "
            "wait for a window's puts before deregistering it",
            rank_, peer, signals.lost_window)});
  }
  signals.taken += count;
  return true;
}

}  // namespace tutti
