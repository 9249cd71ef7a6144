// Both ends of a new connection prove that they know a token, which never travels.
//
//   caller    Hello: the token's name, a nonce, and a signature
//   listener  Welcome: a nonce, and a signature of both messages
//   caller    a signature of both messages, as a Hello alone could be a replay
//   listener  one byte, so that a caller never takes a connection for open that is not
//
// The listener says nothing to a caller whose Hello is not signed with a token that it knows.
#pragma once

#include <functional>

#include "control/messages/foreigner.h"
#include "transport/stream/stream.h"

namespace tutti {

using FindToken = std::function<std::optional<Token>(uint64_t name)>;

class Handshake {
 public:
  enum class Outcome { Pending, Proved, Failed };

  // Each end tells where it listens, so that either can call the other again.
  static Handshake as_caller(Socket socket, const Token& token,
                             const wire::Addresses& listeners = {}, const wire::Knock& knock = {});
  static Handshake as_listener(Socket socket, const wire::Addresses& listeners);

  // Only a listener needs `find`.
  Outcome advance(const FindToken& find = nullptr);
  // Once it is proved.
  Connection take_connection();
  // Once the peer is recognised.
  const Token& token() const noexcept { return token_; }
  const wire::Knock& knock() const noexcept { return hello_.knock; }

  Socket& socket() noexcept { return socket_; }
  const Socket& socket() const noexcept { return socket_; }
  bool is_connecting() const noexcept { return step_ == Step::Hello && is_caller_ && moved_ == 0; }
  // The other end has shown that it knows the token, if only by a replay.
  bool has_recognised_peer() const noexcept {
    return step_ > (is_caller_ ? Step::Welcome : Step::Hello);
  }

  bool has_wrong_secret() const noexcept { return has_wrong_secret_; }  // For a listener.

  // After a failure. The errno value is 0 where the other end said something wrong.
  int error() const noexcept { return error_; }
  bool has_heard_anything() const noexcept { return has_heard_anything_; }
  std::optional<uint32_t> other_version() const noexcept;  // For a caller.
  std::optional<Foreigner> foreigner() const;              // For a listener.

 private:
  enum class Step { Hello, Welcome, Proof, Admission, Done };

  Handshake(Socket socket, bool is_caller) : socket_(std::move(socket)), is_caller_(is_caller) {}
  std::span<std::byte> message() noexcept;
  bool is_own_turn() const noexcept;
  bool accept_message(const FindToken& find);
  Key sign_hello() const noexcept;
  void agree_on_key() noexcept;

  Socket socket_;
  bool is_caller_;
  Step step_ = Step::Hello;
  size_t moved_ = 0;  // Of this step's message.
  int error_ = 0;
  bool has_heard_anything_ = false;
  bool has_wrong_secret_ = false;
  Token token_{};
  Key key_{};
  SocketAddress peer_;
  wire::Hello hello_;
  wire::Welcome welcome_;
  Key proof_{};
  std::byte admission_{};
};

}  // namespace tutti
