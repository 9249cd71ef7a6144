#include "transport/stream/key.h"

#include <sodium.h>

#include <cstring>
#include <initializer_list>

namespace tutti {
namespace {

// sodium_init() draws random bytes for an allocator that Tutti does not use, and aborts the process
// if the system gives none. This copy of libsodium is Tutti's alone and makes no key or nonce, so
// it gets zeros.
int start_sodium() noexcept {
  static randombytes_implementation zeros{
      [] { return "zeros"; },
      [] { return 0U; },
      nullptr,
      nullptr,
      [](void* bytes, size_t size) { std::memset(bytes, 0, size); },
      nullptr};
  randombytes_set_implementation(&zeros);
  return sodium_init();
}

Key blake2b(std::span<const std::byte> key,
            std::initializer_list<std::span<const std::byte>> parts) noexcept {
  [[maybe_unused]] static const int started = start_sodium();
  const auto raw = [](std::span<const std::byte> bytes) {
    return reinterpret_cast<const unsigned char*>(bytes.data());
  };
  Key hash;
  crypto_generichash_state state;
  crypto_generichash_init(&state, raw(key), key.size(), hash.size());
  for (const auto part : parts) crypto_generichash_update(&state, raw(part), part.size());
  crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(hash.data()), hash.size());
  return hash;
}

}  // namespace

Key key_from_secret(std::span<const std::byte> secret) noexcept { return blake2b({}, {secret}); }

Key derive_key(const Key& key, std::string_view purpose,
               std::span<const std::byte> context) noexcept {
  const size_t length = purpose.size();  // So that no other split of the bytes gives the same key.
  return blake2b(
      key, {std::as_bytes(std::span(&length, 1)), std::as_bytes(std::span(purpose)), context});
}

bool same_key(const Key& a, const Key& b) noexcept {
  return sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace tutti
