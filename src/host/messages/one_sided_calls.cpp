#include "host/messages/one_sided_calls.h"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::host {

bool OneSidedCalls::begin(const Call& call, bool session_has_failed) {
  const OneSided& target = call.one_sided;
  if (call.kind == Collective::Recv) {
    return messenger_->take_signals(call.root, target.signal, target.awaited_signals);
  }
  if (session_has_failed) return false;
  PostedPut& put = puts_.emplace_back(PostedPut{&call, 0});
  put.message = messenger_->post({.sends = true,
                                  .data = static_cast<std::byte*>(const_cast<void*>(call.input)),
                                  .bytes = call.segment_bytes(),
                                  .peer = call.root,
                                  .put = target});
  return true;
}

Progress OneSidedCalls::advance(bool session_has_failed) {
  // Other traffic must not hide that a wait has stalled.
  bool moved = messenger_->poll() && first_unfinished_put_ < puts_.size();
  for (; next_call_ < calls_.size() && begin(*calls_[next_call_], session_has_failed);
       ++next_call_) {
    moved = true;
  }
  for (; first_unfinished_put_ < puts_.size(); ++first_unfinished_put_) {
    if (!messenger_->wait(puts_[first_unfinished_put_].message, std::chrono::milliseconds(0))) {
      return moved_if(moved);
    }
    moved = true;
  }
  if (next_call_ < calls_.size()) return moved_if(moved);
  clear();
  return Progress::Done;
}

void OneSidedCalls::clear() noexcept {
  earlier_calls_ += calls_.size();
  calls_.clear();
  puts_.clear();
  next_call_ = first_unfinished_put_ = 0;
}

void OneSidedCalls::abandon() noexcept {
  if (first_unfinished_put_ < puts_.size()) messenger_->close();
  clear();
}

void OneSidedCalls::report_wait(std::chrono::steady_clock::time_point since) {
  const bool is_put = first_unfinished_put_ < puts_.size();
  const Call& call = is_put ? *puts_[first_unfinished_put_].call : *calls_[next_call_];
  const OneSided& target = call.one_sided;
  std::string advice;
  if (is_put) {
    advice = fmt::format("this is a one-sided call, which needs rank {} to have registered {}",
                         call.root,
                         target.window != 0 ? fmt::format("window {}", target.window) : "a window");
  } else if (const std::optional<uint32_t> window = messenger_->window_awaited_by(call.root)) {
    advice = fmt::format(
        "this is an ncclWaitSignal, and the put has come, but rank {} has not registered window {}",
        whole_.rank(), *window);
  } else {
    advice = fmt::format("this is an ncclWaitSignal with opCnt {}", target.awaited_signals);
  }
  // In a plain call's wait, a rank that has left is at fault.
  const WaitKind manner =
      messenger_->has_last_signal_of(call.root) ? WaitKind::Call : WaitKind::Message;
  const auto place = uint64_t(std::find(calls_.begin(), calls_.end(), &call) - calls_.begin());
  whole_.still_waiting({call.kind,
                        earlier_calls_ + place + 1,
                        stamp_of(call),
                        since,
                        {&call.root, 1},
                        advice.c_str(),
                        manner});
}

}  // namespace tutti::host
