#include "host/ops/remote_transfers.h"

#include "host/buffers.h"
#include "host/ops/transfers.h"

namespace tutti::host {

RemoteTransfers::RemoteTransfers(Context& context)
    : context_(context), calls_made_(context.remote ? 2 * size_t(context.all_ranks) : 0) {}

void RemoteTransfers::add(const Call& call) { transfers_.push_back({&call}); }

void RemoteTransfers::post(Transfer& transfer) noexcept {
  const Call& call = *transfer.call;
  const bool sends = call.kind == Collective::Send;
  transfer.call_number = ++calls_made_[2 * size_t(call.root) + (sends ? 0 : 1)];

  Network& network = context_.remote->network();
  const Route route{call.root, kTransferLane};
  const Label label{transfer.call_number, stamp_of(call)};
  const Payload payload{sends ? const_cast<std::byte*>(input_of(call)) : output_of(call),
                        call.segment_bytes()};
  transfer.message =
      sends ? network.send(route, label, payload) : network.receive(route, label, payload);
}

bool RemoteTransfers::is_over(const Transfer& transfer) const noexcept {
  if (transfer.message == 0) return false;
  const Network& network = context_.remote->network();
  const Route route{transfer.call->root, kTransferLane};
  const bool sends = transfer.call->kind == Collective::Send;
  return (sends ? network.sent(route) : network.received(route)) >= transfer.message;
}

Progress RemoteTransfers::advance() noexcept {
  const bool posts = posted_ < transfers_.size();
  for (; posted_ < transfers_.size(); ++posted_) post(transfers_[posted_]);
  for (; first_unfinished_ < transfers_.size(); ++first_unfinished_) {
    if (!is_over(transfers_[first_unfinished_])) return moved_if(posts);
  }
  clear();
  return Progress::Done;
}

void RemoteTransfers::clear() noexcept {
  transfers_.clear();
  posted_ = 0;
  first_unfinished_ = 0;
}

void RemoteTransfers::abandon() noexcept {
  for (size_t i = first_unfinished_; i < transfers_.size(); ++i) {
    spoil_output(*transfers_[i].call, context_.all_ranks);
  }
  clear();
}

void RemoteTransfers::report_wait(std::chrono::steady_clock::time_point since) {
  absent_.clear();
  const Transfer* first = nullptr;
  for (const Transfer& transfer : transfers_) {
    if (is_over(transfer)) continue;
    if (first == nullptr) first = &transfer;
    absent_.push_back(transfer.call->root);
  }
  if (first != nullptr) {
    report_transfer_wait(context_.whole, *first->call, first->call_number, since, absent_);
  }
}

}  // namespace tutti::host
