#include "transport/stream/cipher.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <sodium.h>

#include <cstring>

#include "base/error.h"

namespace tutti {
namespace {

// RFC 7253 allows a key 4 PiB, which a long job passes. This many records are about 1 TiB.
constexpr uint64_t kRecordsPerKey = uint64_t{1} << 24;

class ChaChaCipher final : public Cipher {
 public:
  ChaChaCipher(const Key& first_key, bool is_sealer) noexcept : Cipher(first_key, is_sealer) {}

 private:
  bool transform(const Nonce& nonce, bool /*has_new_key*/, const unsigned char* in, size_t bytes,
                 unsigned char* out) noexcept override {
    return (seals() ? crypto_aead_chacha20poly1305_ietf_encrypt(out, nullptr, in, bytes, nullptr, 0,
                                                                nullptr, nonce.data(), key())
                    : crypto_aead_chacha20poly1305_ietf_decrypt(out, nullptr, nullptr, in,
                                                                bytes + kTagBytes, nullptr, 0,
                                                                nonce.data(), key())) == 0;
  }
};

const EVP_CIPHER* fetch_aes_ocb() {
  static const EVP_CIPHER* const cipher = [] {
    // Threads may encrypt while the process exits. A context of its own reads no configuration.
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
    OSSL_LIB_CTX* library = OSSL_LIB_CTX_new();
    EVP_CIPHER* found =
        library != nullptr ? EVP_CIPHER_fetch(library, "AES-256-OCB", nullptr) : nullptr;
    if (found == nullptr) fail(ncclSystemError, "OpenSSL cannot provide AES-256-OCB");
    return found;
  }();
  return cipher;
}

class AesCipher final : public Cipher {
 public:
  AesCipher(const Key& first_key, bool is_sealer) : Cipher(first_key, is_sealer) {
    if (!context_ || EVP_CipherInit_ex2(context_.get(), fetch_aes_ocb(), key(), nullptr,
                                        int(is_sealer), nullptr) != 1) {
      throw std::bad_alloc();
    }
  }

 private:
  bool transform(const Nonce& nonce, bool has_new_key, const unsigned char* in, size_t bytes,
                 unsigned char* out) noexcept override {
    EVP_CIPHER_CTX* context = context_.get();
    const auto pass_tag = [&](int request, const unsigned char* tag) {
      return EVP_CIPHER_CTX_ctrl(context, request, kTagBytes, const_cast<unsigned char*>(tag)) == 1;
    };
    int whole_blocks = 0;
    int rest = 0;
    return EVP_CipherInit_ex2(context, nullptr, has_new_key ? key() : nullptr, nonce.data(), -1,
                              nullptr) == 1 &&
           (seals() || pass_tag(EVP_CTRL_AEAD_SET_TAG, in + bytes)) &&
           EVP_CipherUpdate(context, out, &whole_blocks, in, int(bytes)) == 1 &&
           EVP_CipherFinal_ex(context, out + whole_blocks, &rest) == 1 &&
           (!seals() || pass_tag(EVP_CTRL_AEAD_GET_TAG, out + bytes));
  }

  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_{
      EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free};
};

}  // namespace

std::unique_ptr<Cipher> Cipher::make(Encryption encryption, const Key& key, bool seals) {
  if (encryption == Encryption::None) return nullptr;
  if (encryption == Encryption::ForControl) return std::make_unique<ChaChaCipher>(key, seals);
  fetch_aes_ocb();  // Before any other call starts OpenSSL with its defaults.
  return std::make_unique<AesCipher>(key, seals);
}

bool Cipher::apply(const std::byte* in, size_t bytes, std::byte* out) noexcept {
  const bool has_new_key = ++records_ % kRecordsPerKey == 0;
  if (has_new_key) key_ = derive_key(key_, "next key");
  Nonce nonce{};
  std::memcpy(nonce.data(), &records_, sizeof records_);
  return transform(nonce, has_new_key, reinterpret_cast<const unsigned char*>(in), bytes,
                   reinterpret_cast<unsigned char*>(out));
}

}  // namespace tutti
