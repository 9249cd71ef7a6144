// Authenticated encryption of one direction of a stream, record by record. A record's nonce is its
// number, so one that is replayed, dropped or moved does not open.
#pragma once

#include <cstdint>
#include <memory>

#include "transport/stream/key.h"

namespace tutti {

enum class Encryption : uint8_t {
  None,
  // libsodium's ChaCha20-Poly1305. It allocates nothing, as the control plane needs.
  ForControl,
  // OpenSSL's AES-OCB, which is several times as fast.
  ForData,
};

class Cipher {
 public:
  static constexpr size_t kTagBytes = 16;

  // Null for Encryption::None. Throws.
  static std::unique_ptr<Cipher> make(Encryption encryption, const Key& key, bool seals);
  virtual ~Cipher() = default;

  // Seals or opens the next record, whose tag follows its sealed bytes. `out` may be the input's
  // own place. False if the record is not authentic.
  bool apply(const std::byte* in, size_t bytes, std::byte* out) noexcept;

 protected:
  using Nonce = std::array<unsigned char, 12>;

  Cipher(const Key& key, bool seals) noexcept : key_(key), seals_(seals) {}
  const unsigned char* key() const noexcept {
    return reinterpret_cast<const unsigned char*>(key_.data());
  }
  bool seals() const noexcept { return seals_; }

 private:
  virtual bool transform(const Nonce& nonce, bool has_new_key, const unsigned char* in,
                         size_t bytes, unsigned char* out) noexcept = 0;

  Key key_;
  const bool seals_;
  uint64_t records_ = 0;
};

}  // namespace tutti
