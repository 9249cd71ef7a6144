#include "control/rpc/handshake.h"

namespace tutti {
namespace {

template <typename Message>
std::span<const std::byte> signed_part_of(const Message& message) noexcept {
  static_assert(std::has_unique_object_representations_v<Message>);
  return std::as_bytes(std::span(&message, 1)).first(offsetof(Message, signature));
}

}  // namespace

Handshake Handshake::as_caller(Socket socket, const Token& token, const wire::Addresses& listeners,
                               const wire::Knock& knock) {
  Handshake handshake(std::move(socket), true);
  handshake.token_ = token;
  handshake.hello_ = {.name = token[0],
                      .nonce = {random_key(), random_key()},
                      .listeners = listeners,
                      .knock = knock};
  handshake.hello_.signature = handshake.sign_hello();
  return handshake;
}

Handshake Handshake::as_listener(Socket socket, const wire::Addresses& listeners) {
  Handshake handshake(std::move(socket), false);
  handshake.welcome_.listeners = listeners;
  return handshake;
}

Key Handshake::sign_hello() const noexcept {
  return derive_key(key_of(token_), "hello", signed_part_of(hello_));
}

void Handshake::agree_on_key() noexcept {
  const Key of_hello = derive_key(key_of(token_), "connection", signed_part_of(hello_));
  key_ = derive_key(of_hello, "connection", signed_part_of(welcome_));
}

std::span<std::byte> Handshake::message() noexcept {
  switch (step_) {
    case Step::Hello:
      return std::as_writable_bytes(std::span(&hello_, 1));
    case Step::Welcome:
      return std::as_writable_bytes(std::span(&welcome_, 1));
    case Step::Proof:
      return proof_;
    default:
      return {&admission_, 1};
  }
}

bool Handshake::is_own_turn() const noexcept {
  return (step_ == Step::Hello || step_ == Step::Proof) == is_caller_;
}

Handshake::Outcome Handshake::advance(const FindToken& find) {
  while (step_ != Step::Done) {
    const bool speaks = is_own_turn();
    const std::span<std::byte> rest = message().subspan(moved_);
    const Transfer step = speaks ? socket_.send(rest) : socket_.receive(rest);
    error_ = step.error;
    moved_ += step.bytes;
    has_heard_anything_ |= !speaks && step.bytes > 0;
    if (error_ != 0 || other_version() || foreigner()) return Outcome::Failed;
    if (step.bytes < rest.size()) return Outcome::Pending;
    if (!speaks && !accept_message(find)) return Outcome::Failed;
    if (step_ == Step::Hello && socket_.is_tcp()) {
      const auto peer = socket_.peer_address();  // A reset makes the kernel forget it.
      if (!peer) {
        error_ = is_local_failure(errno) ? errno : ECONNRESET;
        return Outcome::Failed;
      }
      peer_ = *peer;
    }
    step_ = Step(int(step_) + 1);
    moved_ = 0;
  }
  return Outcome::Proved;
}

bool Handshake::accept_message(const FindToken& find) {
  if (step_ == Step::Hello) {
    const auto token = hello_.magic == wire::Hello::kMagic ? find(hello_.name) : std::nullopt;
    token_ = token.value_or(Token{});
    has_wrong_secret_ = token && !same_key(hello_.signature, sign_hello());
    if (!token || has_wrong_secret_) return false;
    welcome_.nonce = {random_key(), random_key()};
    agree_on_key();
    welcome_.signature = derive_key(key_, "welcome");
  } else if (step_ == Step::Welcome) {
    agree_on_key();
    proof_ = derive_key(key_, "proof");
    return same_key(welcome_.signature, derive_key(key_, "welcome"));
  } else if (step_ == Step::Proof) {
    return same_key(proof_, derive_key(key_, "proof"));
  }
  return true;
}

Connection Handshake::take_connection() {
  return {std::move(socket_), key_, is_caller_, peer_,
          wire::from_addresses(is_caller_ ? welcome_.listeners : hello_.listeners)};
}

std::optional<uint32_t> Handshake::other_version() const noexcept {
  const bool is_other =
      is_caller_ && step_ == Step::Welcome && moved_ >= offsetof(wire::Welcome, nonce) &&
      welcome_.magic == wire::Welcome::kMagic && welcome_.version != wire::kVersion;
  return is_other ? std::optional(welcome_.version) : std::nullopt;
}

std::optional<Foreigner> Handshake::foreigner() const {
  return !is_caller_ && step_ == Step::Hello ? recognise_foreigner(hello_, moved_) : std::nullopt;
}

}  // namespace tutti
