#include "transport/stream/send_log.h"

namespace tutti {
namespace {

// Up to here a copy costs no more than asking the kernel what has been acknowledged.
constexpr size_t kCopyAtOnceBytes = 16 * 1024;

}  // namespace

void SendLog::add(std::span<const std::byte> bytes) noexcept try {
  end_ += bytes.size();
  if (loans_.empty() && bytes.size() <= kCopyAtOnceBytes) return copies_.push(bytes);
  Loan& loan = loans_.emplace_back();
  loan.bytes = bytes.size();
  if (bytes.size() > loan.held.size()) {
    loan.lent = bytes.data();
  } else {
    std::copy(bytes.begin(), bytes.end(), loan.held.begin());
  }
} catch (const std::bad_alloc&) {
  forget_before(end_);
}

void SendLog::copy_borrowed() noexcept try {
  copies_.make_room(end_ - copied_until());
  for (const Loan& loan : loans_) copies_.push(loan.rest());
  loans_.clear();
} catch (const std::bad_alloc&) {
  forget_before(end_);
}

void SendLog::commit(size_t count) noexcept {
  copies_.commit(count);
  end_ += count;
}

void SendLog::forget_before(uint64_t offset) noexcept {
  if (offset <= begin_) return;
  size_t left = offset - begin_;
  begin_ = offset;
  const size_t of_copies = std::min(left, copies_.size());
  copies_.drop(of_copies);
  left -= of_copies;
  auto loan = loans_.begin();
  for (; loan != loans_.end() && left >= loan->rest().size(); ++loan) left -= loan->rest().size();
  if (loan != loans_.end()) loan->skipped += left;
  loans_.erase(loans_.begin(), loan);
}

}  // namespace tutti
