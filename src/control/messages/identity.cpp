#include "control/messages/identity.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <climits>

#include "base/error.h"
#include "base/standard_descriptors.h"
#include "transport/socket.h"

namespace tutti {
namespace {

constexpr size_t kMaxHostNameBytes = HOST_NAME_MAX;

uint64_t namespace_of(const char* link) noexcept {
  struct stat status {};
  return stat(link, &status) == 0 ? status.st_ino : 0;
}

std::string read_host_name() {
  std::array<char, kMaxHostNameBytes + 1> name{};
  gethostname(name.data(), kMaxHostNameBytes);
  return name.data();
}

uint64_t this_process_key() {
  static const uint64_t seed = random_key();
  // Children of one parent share the seed, and in different pid namespaces may share a pid.
  const std::array<uint64_t, 3> parts{uint64_t(getpid()), fork_generation(),
                                      namespace_of("/proc/self/ns/pid")};
  return hash_bytes(std::as_bytes(std::span(parts)), seed);
}

}  // namespace

uint64_t random_key() {
  uint64_t key = 0;
  while (getrandom(&key, sizeof key, 0) != ssize_t(sizeof key)) {
    if (errno != EINTR) fail_with_errno("reading random bytes");
  }
  return key;
}

Token random_token() { return {random_key(), random_key(), random_key()}; }

std::string random_secret() { return fmt::format("{:016x}{:016x}", random_key(), random_key()); }

Key key_of(const Token& token) noexcept { return key_from_secret(std::as_bytes(std::span(token))); }

Token token_from(const Key& key) noexcept {
  Token token;
  std::memcpy(token.data(), key.data(), sizeof token);
  return token;
}

uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t seed) noexcept {
  uint64_t hash = seed ^ 0x9e3779b97f4a7c15;
  for (const std::byte byte : bytes) {
    hash = (hash ^ uint64_t(byte)) * 0xbf58476d1ce4e5b9;
    hash ^= hash >> 29;
  }
  return hash;
}

std::string read_boot_id() {
  const Fd file = open_for_reading("/proc/sys/kernel/random/boot_id");
  // Going on without it would put this rank on a host of its own.
  if (!file && is_shortage(errno)) fail_with_errno("reading the boot id");
  std::array<char, 64> text{};
  if (file && read(file.get(), text.data(), text.size() - 1) < 0)
    fail_with_errno("reading the boot id");
  return text.data();
}

Card identify_this_process(const Settings& settings) {
  const std::string name = settings.host_id.empty() ? read_host_name() : settings.host_id;
  // Shared memory travels over an abstract Unix socket, which one network namespace alone sees.
  const uint64_t machine = hash_text(read_boot_id(), namespace_of("/proc/thread-self/ns/net"));
  Card card;
  card.member = {hash_text(name, machine), this_process_key(), getpid(),
                 name.substr(0, kMaxHostNameBytes)};
  card.pid_namespace = namespace_of("/proc/self/ns/pid");
  card.endpoint.host_key = card.member.host_key;
  return card;
}

std::string introduce(int rank, const Member& member) {
  return fmt::format("rank {} (host {}, pid {})", rank, member.host_name, member.pid);
}

}  // namespace tutti
