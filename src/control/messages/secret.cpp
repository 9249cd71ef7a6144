#include "control/messages/secret.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <mutex>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostKeyFileBytes = 4096;

constinit ForkSafeLock pre_shared_key_lock;
constinit std::optional<Key> pre_shared_key;

Key key_from_text(std::string_view text) noexcept {
  return key_from_secret(std::as_bytes(std::span(text)));
}

std::optional<Key> key_for_encryption(const Settings& settings) {
  const std::lock_guard lock(pre_shared_key_lock);
  if (pre_shared_key || !settings.encrypt || settings.secret.empty()) return pre_shared_key;
  return key_from_text(settings.secret);
}

// The one under /tmp serves a user with no home to write to, on one host.
std::vector<fs::path> places_for_key() {
  std::vector<fs::path> places;
  const char* config = std::getenv("XDG_CONFIG_HOME");
  const char* home = std::getenv("HOME");
  if (config != nullptr && config[0] == '/') {
    places.push_back(fs::path(config) / "tutti/key");
  } else if (home != nullptr && home[0] == '/') {
    places.push_back(fs::path(home) / ".config/tutti/key");
  }
  places.emplace_back(fmt::format("/tmp/tutti-key-{}", geteuid()));
  return places;
}

// Ranks on many hosts may all try at once. A link is made whole or not at all, on NFS too.
void make_key_file(const fs::path& file) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const std::string draft = fmt::format("{}.{:016x}", file.native(), random_key());
  const Fd out = open_descriptor(
      [&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!out) return;
  const std::string text = random_secret() + "\n";
  if (write(out.get(), text.data(), text.size()) == ssize_t(text.size()) && fsync(out.get()) == 0) {
    fs::create_hard_link(draft, file, ignored);
  }
  unlink(draft.c_str());
}

std::string read_key_file(const Fd& in, const fs::path& file) {
  struct stat status {};
  std::string text(kMostKeyFileBytes, '\0');
  const ssize_t bytes =
      fstat(in.get(), &status) == 0 ? read(in.get(), text.data(), text.size()) : -1;
  if (bytes < 0) fail_with_errno("reading " + file.native());
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 ||
      (status.st_uid != geteuid() && file.parent_path() == "/tmp")) {
    fail(ncclInvalidUsage,
         "other users can read or change the key in {}; delete it so that a new one is made, or "
         "set TUTTI_SECRET",
         file.native());
  }
  text.resize(size_t(bytes));
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.empty()) {
    fail(ncclInvalidUsage, "the key in {} is empty; delete it so that a new one is made",
         file.native());
  }
  return text;
}

std::string read_users_key() {
  const std::vector<fs::path> places = places_for_key();
  for (const fs::path& file : places) {
    Fd in = open_for_reading(file.c_str());
    if (!in && errno == ENOENT) {
      make_key_file(file);
      in = open_for_reading(file.c_str());
    }
    if (in) return read_key_file(in, file);
    if (is_shortage(errno)) fail_with_errno("reading " + file.native());
  }
  fail(ncclSystemError, "cannot keep a key in {}; set TUTTI_SECRET to one value on every host",
       places.front().native());
}

}  // namespace

Token token_of_secret(std::string_view occasion, const Settings& settings) {
  const Key key = key_from_text(settings.secret.empty() ? read_users_key() : settings.secret);
  Token token = token_from(derive_key(key, occasion));
  token[0] = hash_text(occasion);  // So that a listener can tell a wrong secret from a stranger.
  return token;
}

void set_pre_shared_key(std::string_view key) {
  const std::lock_guard lock(pre_shared_key_lock);
  pre_shared_key = key.empty() ? std::nullopt : std::optional(key_from_text(key));
}

bool encrypts_data(const Settings& settings) {
  return settings.encrypt || key_for_encryption(settings).has_value();
}

Token token_for_joining(const Token& of_id, const Settings& settings) {
  const std::optional<Key> key = key_for_encryption(settings);
  if (!key) return of_id;
  Token token = token_from(derive_key(*key, "joining", std::as_bytes(std::span(of_id))));
  token[0] = of_id[0];
  return token;
}

}  // namespace tutti
