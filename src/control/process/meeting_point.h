// The host's side of a meeting. Init, setup collectives, Split, Shrink and Grow are all meetings:
// each guest connects to one process and hands in some bytes, and once every seat is taken all get
// everybody's. A guest keeps its connection over all rounds, so its death is seen at once.
// Everything here needs the control mutex.
#pragma once

#include <map>

#include "control/rpc/doorway.h"
#include "control/rpc/link.h"

namespace tutti {

inline MeetingKey meeting_key_of(const Token& id_token) { return {id_token[0], Occasion::Init, 0}; }

// Names a meeting in reports. It tells nothing of the token.
inline uint64_t public_name_of(const MeetingKey& key) noexcept {
  const std::array<uint64_t, 3> parts{key.scope, uint64_t(key.occasion), key.number};
  return hash_bytes(std::as_bytes(std::span(parts))) >> 16;
}

class MeetingPoint {
 public:
  // Who can know the token.
  enum class Access { HoldersOfId, HoldersOfSecret, Anyone };

  // A unique id's meeting must be announced, and takes place once. Others start with their first
  // guest.
  void announce(const Token& id_token, Listeners listeners, Access access);
  bool expects(const Token& id_token) const noexcept;
  bool has_announced_meetings() const noexcept;

  void note_knock(const std::shared_ptr<Link>& link, wire::Knock knock);
  void welcome(const std::shared_ptr<Link>& link, wire::Attend& attend, const SharedFd& fd);
  // Fails the meeting that the foreigner was invited to, if there is one.
  void refuse(const Foreigner& foreigner, const Socket& socket);
  // Adds the meetings that wait for guests here, but for those that are listed already.
  void report(std::vector<FoundingReport>& reports) const;
  void fail_all(const Error& error, bool even_without_guests);
  // Once the links have been read.
  void take_tick();

 private:
  struct Guest {
    std::shared_ptr<Link> link;
    wire::Attend attend;
    bool arrived = false;
  };

  // A rank that has been heard. It may try several addresses, and hangs up on all but one.
  struct Knocker {
    Member member{};
    std::vector<std::weak_ptr<Link>> links;
    bool was_gone_at_last_tick = false;
  };

  // A rank whose call was refused. The meeting fails unless it comes again soon.
  struct Excuse {
    Fault fault;
    uint64_t process_key;
    Moment since = ControlClock::now();
  };
  struct Meeting {
    std::optional<Token> id_token;
    Access access = Access::HoldersOfId;
    bool has_warned = false;
    Listeners listeners;
    Moment first_arrival;
    std::map<int, Guest> guests;
    std::map<int, Knocker> knockers;  // By rank, until the first round is over.
    std::map<int, Excuse> excuses;    // The same.
    int seats = 0;
    int arrivals = 0;
    bool under_way = false;  // The first round is over.
    SharedFd fd;
    std::optional<Packet> absent;  // The answer to AskAbsent, until the next arrival.
    std::optional<Fault> failure;  // Kept a while, for guests who come late.
    Moment failed_at;
  };

  static std::optional<Fault> find_conflict(const Meeting& meeting, const wire::Attend& attend);
  static std::optional<Fault> find_lost_knocker(Meeting& meeting);
  static std::optional<Fault> find_lasting_excuse(const Meeting& meeting);
  void note_excuse(const wire::Attend& attend);
  void on_message(const MeetingKey& key, int seat, wire::Message& message, const SharedFd& fd);
  void on_end(const MeetingKey& key, int seat, const LinkEnd& end);
  void arrive(const MeetingKey& key, Guest& guest, const SharedFd& fd);
  void finish_round(const MeetingKey& key);
  // For this process's own failure, which is its rank's where it has one in the meeting.
  void fail_here(const MeetingKey& key, const Error& error);
  void call_off(const MeetingKey& key, const Fault& fault);
  static wire::Absent list_absent(const Meeting& meeting);

  std::map<MeetingKey, Meeting> meetings_;
};

}  // namespace tutti
