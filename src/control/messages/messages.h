// Everything that control threads say to each other.
#pragma once

#include <variant>

#include "control/activity.h"
#include "control/messages/call_chain.h"
#include "control/messages/reports.h"

namespace tutti {

using ByteString = std::vector<std::byte>;

enum class Occasion : uint8_t { Init, HostBlock, Setup, Split, SplitPart, Shrink, Relay, Grow };

struct MeetingKey {
  uint64_t scope = 0;  // A communicator's id; for Init, part of the unique id's token.
  Occasion occasion = Occasion::Init;
  uint64_t number = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const MeetingKey&) const = default;
};

// One communicator's ranks on one host of the process that is dialled.
struct SiteKey {
  uint64_t communicator = 0;
  uint64_t host_key = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const SiteKey&) const = default;
};

namespace wire {

// A node of a meeting's tree, which a process's control thread runs. The root gathers all parts.
// Any other node is a relay: it passes parts up, and the outcome down.
struct Node {
  Endpoint endpoint;
  MeetingKey key;
  int seat = -1;  // Of a guest in that process, if one is known.
  int rank = -1;
  std::string name = {};
  int share = 0;  // How many seats lie below it, or 0 if that is not known in advance.
};

struct Part {
  int seat = 0;
  ByteString bytes;
};

// A guest of a large init can be a relay for those who come after it.
struct RelayOffer {
  Endpoint endpoint;
  int guests = 0;  // How many ranks use this unique id.
};

// Hands in parts for one round of a meeting. One guest may attach a descriptor, which all get. A
// relay speaks in the name of its first guest.
struct Attend {
  MeetingKey key;
  int seat = 0;
  int seats = 0;
  int rank = 0;
  Member member{};
  std::string purpose;  // Names the call. All guests must give the same.
  bool last_round = true;
  bool has_descriptor = false;
  std::vector<Part> parts = {};
  // The guest has come only to say why it cannot take part. Unless this is its last round, it may
  // correct its call and come again.
  std::optional<Fault> excuse = {};

  // These count only in the first message on a link.
  std::vector<Node> path = {};     // From the receiver to the root.
  std::optional<Node> relay = {};  // The sender, unless that is a guest.
  std::optional<RelayOffer> offer = {};
  bool was_referred = false;
  // A relay must be silent this long before the root is told who waits behind it.
  int stranded_after_milliseconds = 2500;
};

// Answers a RelayOffer: attend at the first of these nodes instead. The sender follows the last.
struct Referral {
  std::vector<Node> path;
};

// Tells the root that these guests have come, and wait for a relay that does not answer.
struct Stranded {
  MeetingKey key;
  int relay_seat = -1;
  std::vector<int> seats;
};

// The link to a node has ended, and with it the meeting for all below.
struct NodeLost {
  Node node;
  int cause = 0;  // A LinkEnd::Cause.
  std::string detail;
};

struct Gathered {
  uint64_t nonce = 0;
  bool has_descriptor = false;
  ByteString contributions;  // In seat order.
};

// A relay sends it back at once, to show that it runs, and the answer follows.
struct AskAbsent {};

struct Absent {
  int first_present_seat = -1;
  int host_seat = -1;  // A guest in the root's own process, if one is present.
  int count = 0;
  std::vector<int> seats = {};      // The lowest ones, if there are many.
  std::optional<Node> silent = {};  // Set alone, if a node on the way to the root does not answer.
};

// Ends a meeting, from either side, or answers a Request.
struct Failure {
  Fault fault{};
};

// Opens a lasting link between hosts, which then carries News and Pulses both ways.
struct Watch {
  SiteKey site;
  int from = 0;
};

struct Change {
  int rank = 0;
  Standing standing;
  Tally tally;
};

struct Verdict {
  int epoch = 0;
  std::vector<int> ranks;
};

struct News {
  std::optional<Fault> fault;
  std::vector<Change> changes;
  std::vector<Verdict> verdicts;
  uint64_t stalls = 0;           // Rises with each stall report.
  std::optional<int> exit_code;  // The sender has begun to exit.
};

struct Pulse {
  enum class Purpose : uint8_t {
    Question,
    Answer,
    Evidence,  // The chains differ, and here is enough of one to say where.
    Farewell,
  };

  Purpose purpose = Purpose::Question;
  uint64_t agreed = 0;
  std::vector<Change> tallies;  // Of the sender's ranks.
  Excerpt excerpt;
};

// Answered with a CommunicatorReport.
struct AskHost {
  SiteKey site;
};

// Answered with a Verdict.
struct AskVerdict {
  SiteKey site;
  int epoch = 0;
  std::vector<Change> changes;  // What the asker knows.
};

struct Request {
  SiteKey site;
  int from = 0;
  int to = 0;
  ByteString body;
};

struct Answer {
  uint64_t value = 0;
};

// Opens a lasting link between two ranks, which then carries more of these both ways.
struct Note {
  SiteKey site;
  int from = 0;
  int to = 0;
  ByteString body;
  bool is_frame = false;  // Of a tagged message.
};

// Answered with a Status.
struct AskStatus {
  uint64_t recorder = 0;  // Names the command, if it records a timeline.
  bool goes_on_recording = false;
};

struct Status {
  ProcessReport report;
  std::vector<Card> contacts;  // The process itself, and then some of its peers.
  // A notice has neither of these.
  std::vector<RankActivity> activity = {};
  Nanoseconds clock = 0;
};

// Not a message but a file's content.
struct Dump {
  std::string reason;  // The fault or the stall report, where this process has its text.
  ProcessReport report;
};

// The index is the type on the wire: change the list only together with wire::kVersion.
using Message = std::variant<Attend, Gathered, AskAbsent, Absent, Failure, Watch, News, AskHost,
                             CommunicatorReport, AskVerdict, Verdict, Request, Answer, Note, Pulse,
                             AskStatus, Status, Referral, Stranded, NodeLost>;

}  // namespace wire
}  // namespace tutti
