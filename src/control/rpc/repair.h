// Keeps one stream connected, and decides when it is beyond repair. Everything here needs the
// control mutex.
//
// An end that finds the connection broken or silent calls the other, with a token that only these
// two know. As both may call at once, the end that made the first call picks the connection to go
// on with, by saying on it how many bytes it has received. The other then says the same.
#pragma once

#include <list>

#include "control/rpc/dialler.h"

namespace tutti {

// What the two ends say on a new connection.
struct Resumption {
  uint64_t number = 0;  // Rises with each pick, so that a late one is known.
  uint64_t received = 0;
};

class Repair {
 public:
  // `connection` is the one that the stream was made from, with its socket taken out.
  Repair(std::shared_ptr<Stream> stream, const Connection& connection);

  Stream& stream() const noexcept { return *stream_; }
  // What the other end proves when it calls.
  const Token& token() const noexcept { return token_; }
  // A connection from or to the other end.
  void offer(Socket socket);

  void add_to(PollSet& set) const;
  enum class Need { Nothing, Attention, Removal };
  Need advance();

 private:
  struct Candidate {
    Socket socket;
    Resumption heard = {};
    size_t heard_bytes = 0;
  };

  struct Trouble {
    Moment unanswered_since = ControlClock::now();
    Moment began = unanswered_since;
    std::optional<Moment> refused_since = {};
    std::optional<Dialler> dialler = {};
    Moment dialled_at = {};
    Moment refused_at = {};
    std::optional<uint64_t> oldest_unacknowledged = {};
    bool has_dialled = false;
  };

  // True once it has been used or lost.
  bool hear(Candidate& candidate);
  void prefer_address(const SocketAddress& peer);
  void dial(Trouble& trouble, const Stream::Condition& condition);
  static void note_refusal(Trouble& trouble, const Dialler& dialler);
  bool loses_large_packets(const Stream::Condition& condition);
  // An errno value, or 0 while there is hope.
  int judge(Trouble& trouble, const Stream::Condition& condition) const;

  const std::shared_ptr<Stream> stream_;
  const Token token_;
  const Token peers_token_;
  const bool picks_;
  std::vector<SocketAddress> addresses_;  // The one that worked last comes first.
  std::string peer_;

  uint64_t picks_made_ = 0;
  Moment offered_at_;
  Moment picked_at_;
  std::list<Candidate> candidates_;
  std::optional<Trouble> trouble_;
  bool is_resending_ = false;

  // The oldest byte that a new connection has not got through either.
  struct Stuck {
    uint64_t offset;
    Moment since = ControlClock::now();
    int connections = 0;
  };
  std::optional<Stuck> stuck_;
};

}  // namespace tutti
