// How an encrypted stream travels. A record is a 32-bit length, that many sealed bytes, and a tag.
#pragma once

#include <sys/uio.h>

#include "transport/stream/byte_queue.h"
#include "transport/stream/cipher.h"
#include "transport/stream/send_log.h"

namespace tutti {

// What is left of the buffers of one send or receive.
class Parts {
 public:
  explicit Parts(std::span<const iovec> parts) noexcept : parts_(parts) { advance(0); }

  bool empty() const noexcept { return parts_.empty(); }
  size_t passed() const noexcept { return passed_; }
  std::span<std::byte> front() const noexcept {
    return std::span(static_cast<std::byte*>(parts_[0].iov_base), parts_[0].iov_len).subspan(used_);
  }
  // By no more than front() holds.
  void advance(size_t count) noexcept;
  // Gives how many of the bytes fitted.
  size_t fill_from(std::span<const std::byte> bytes) noexcept;

 private:
  std::span<const iovec> parts_;
  size_t used_ = 0;
  size_t passed_ = 0;
};

// Makes one record of the next bytes. Throws if memory runs out.
void seal_record(Cipher& cipher, Parts& plain, SendLog& log);

// Takes records from the front of a queue of arrived bytes.
class RecordReader {
 public:
  explicit RecordReader(std::unique_ptr<Cipher> cipher) noexcept : cipher_(std::move(cipher)) {}

  // How many more bytes must arrive before read() can do anything.
  size_t bytes_missing(const ByteQueue& arrived) const noexcept;
  // Fills the parts from whole records. False if one is not authentic.
  bool read(ByteQueue& arrived, Parts& plain) noexcept;

 private:
  std::unique_ptr<Cipher> cipher_;
  size_t opened_ = 0;  // What is left of a record that was opened where it lies.
};

}  // namespace tutti
