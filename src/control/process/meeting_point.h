// The nodes of meetings that this process runs. Init, setup collectives, Split, Shrink and Grow are
// all meetings: each guest hands in some bytes, and once every seat is taken all get everybody's. A
// small meeting has only a root, and a large one a tree of relays (meeting_tree.h). A node runs on
// the control thread, so it works even if its process's own rank is late. Links stay open over all
// rounds, so a death is seen at once. Everything here needs the control mutex.
#pragma once

#include <map>
#include <set>

#include "control/process/parent_link.h"
#include "control/process/referrals.h"
#include "control/rpc/doorway.h"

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

  explicit MeetingPoint(Dial dial) : dial_(std::move(dial)) {}

  // A unique id's meeting must be announced, and takes place once. Others start with their first
  // guest.
  void announce(const Token& id_token, Listeners listeners, Access access);
  std::optional<Token> find_token(uint64_t name) const noexcept;
  bool has_announced_meetings() const noexcept;

  void welcome(const std::shared_ptr<Link>& link, wire::Attend& attend, const SharedFd& fd);
  void note_stranded(const wire::Stranded& stranded);
  // Fails the meeting that the foreigner was invited to, if there is one.
  void refuse(const Foreigner& foreigner, const Socket& socket);
  void note_wrong_secret(const Token& id_token, const Socket& socket);
  // A rank has hung up before its Attend. The meeting fails unless it comes again soon.
  // The caller has `patience_seconds` longer than usual to come again.
  void note_lost_knock(const MeetingKey& key, const wire::Knock& knock,
                       double patience_seconds = 0);
  // Adds the meetings that wait for guests here, but for those that are listed already.
  void report(std::vector<FoundingReport>& reports) const;
  void fail_all(const Error& error, bool even_without_guests);
  // For a guest that leaves, so that the nodes of its process give the cause before they vanish.
  // Says whether this is one that had yet to fail.
  bool call_off_if_here(const MeetingKey& key, const Fault& fault);
  bool is_relaying(const MeetingKey& key) const noexcept;
  // Once the links have been read.
  void take_turn(bool tick);
  void clear() noexcept;

 private:
  // A guest, or a relay with guests below it.
  struct Child {
    std::shared_ptr<Link> link;
    int seat;  // -1 for a relay.
    int rank;
    std::string name;
    bool arrived = false;
    bool awaits_absent = false;
  };

  // A rank whose call was refused. The meeting fails unless it comes again soon.
  struct Excuse {
    Fault fault;
    uint64_t process_key;
    Moment since;
  };
  struct Meeting {
    std::optional<Token> id_token;
    Access access = Access::HoldersOfId;
    bool has_warned = false;
    Listeners listeners;
    Moment first_arrival;
    // The first guest's, without its parts. A relay's has the newest round's flags.
    std::optional<wire::Attend> ticket;
    std::vector<wire::Node> path;  // From this node to the root.
    std::map<const Link*, Child> children;
    std::map<int, Excuse> excuses;         // By rank, until the first round is over.
    std::unique_ptr<Referrals> referrals;  // The same.
    std::set<int> own_seats;               // Of guests in this process.
    int seats = 0;
    int arrivals = 0;        // In this round, with those that were refused.
    bool under_way = false;  // The first round is over.

    // Of this round.
    std::map<int, ByteString> parts;  // By seat. A relay keeps no bytes here.
    SharedFd fd;
    std::map<int, int> stranded;   // For each seat, that of the relay which it waits for.
    std::optional<Packet> absent;  // The answer to AskAbsent, until the next arrival.

    // A relay's.
    std::unique_ptr<ParentLink> parent;
    std::vector<wire::Part> unsent;

    std::optional<Fault> failure;  // Kept a while, for guests who come late.
    Moment failed_at;

    bool is_relay() const noexcept { return path.size() > 1; }
    bool is_waiting() const noexcept { return ticket && !failure; }
    bool has_heard_from(int seat) const noexcept;
    std::string name_of_seat(int seat) const;
  };

  static std::optional<Fault> find_conflict(const Meeting& meeting, const wire::Attend& attend);
  static std::optional<Fault> find_lasting_excuse(const Meeting& meeting);
  void note_excuse(const wire::Attend& attend, Moment since = ControlClock::now());
  // True if the guest has been sent on to a relay.
  bool refer(const MeetingKey& key, const std::shared_ptr<Link>& link, const wire::Attend& attend);
  void on_message(const MeetingKey& key, const Link* link, wire::Message& message,
                  const SharedFd& fd);
  void on_end(const MeetingKey& key, const Link* link, const LinkEnd& end);
  void arrive(const MeetingKey& key, Child& child, wire::Attend& attend, const SharedFd& fd);
  static Packet gather(Meeting& meeting);
  void finish_round(const MeetingKey& key, const Packet& outcome);
  // For this process's own failure, which is its rank's where it has one in the meeting.
  void fail_here(const MeetingKey& key, const Error& error);
  void call_off(const MeetingKey& key, const Fault& fault);
  void take_tick();
  static wire::Absent list_absent(const Meeting& meeting);

  // In meeting_relay.cpp.
  ParentLink& parent_of(const MeetingKey& key);
  static wire::Attend take_unsent(Meeting& meeting);
  void pass_up(const MeetingKey& key);
  void on_message_from_parent(const MeetingKey& key, wire::Message& message, const SharedFd& fd);
  void take_relay_tick(const MeetingKey& key);
  static void pass_down_absent(Meeting& meeting, const Packet& absent);

  Dial dial_;
  std::map<MeetingKey, Meeting> meetings_;
  // Until the end of this turn.
  std::set<MeetingKey> due_to_pass_up_;
  std::vector<std::shared_ptr<Link>> due_to_close_;
};

}  // namespace tutti
