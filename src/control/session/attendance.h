// A guest's side of a meeting. Use it without the control mutex.
#pragma once

#include "control/process/hub.h"

namespace tutti {

// An Error that knows whose fault it is.
class FaultError : public Error {
 public:
  explicit FaultError(const Fault& fault)
      : Error(fault.code, fault.message), culprit_(fault.culprit) {}
  int culprit() const noexcept { return culprit_; }
  Fault fault() const { return {code(), culprit_, what()}; }

 private:
  int culprit_;
};

// How a rank's reason for leaving a meeting reads on the other ranks.
Fault fault_for_peers(const Error& error, int rank, const Member& member, std::string_view purpose);

// In these, `ranks` lists a meeting's guests by seat.
int seat_of(int rank, const std::vector<int>& ranks) noexcept;
std::vector<int> ranks_in_seats(const wire::Absent& absent, const std::vector<int>& ranks);
wire::Attend make_ticket(const MeetingKey& key, const std::vector<int>& ranks, int rank,
                         const Member& member, std::string purpose);

// Decides how long a guest waits, by throwing.
class Vigil {
 public:
  virtual ~Vigil() = default;
  // Every 50 ms.
  virtual void check() = 0;
  // One of these two comes a few times a second: with a fresh answer from the meeting's root, or
  // with the node on the way there that does not answer.
  virtual void still_absent(const wire::Absent& absent) = 0;
  virtual void still_silent(const wire::Node& node) = 0;
  virtual Fault explain_loss_of(const wire::Node& node, const LinkEnd& end) = 0;
};

struct Gathering {
  uint64_t nonce = 0;
  ByteString contributions;
  SharedFd fd;
};

class Attendance {
 public:
  struct Venue {
    std::vector<wire::Node> path;  // From the node that the guest attends at, to the root.
    bool may_open_late = false;    // Keep dialling while nothing listens there.
  };

  Attendance(Hub& hub, Venue venue, const Origin& origin, wire::Attend ticket);
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;
  ~Attendance();

  // Before the first round of a large init.
  void offer_to_relay(wire::RelayOffer offer) { ticket_.offer = std::move(offer); }
  // Blocks until every guest has handed in its part. A meeting that fails throws FaultError.
  Gathering round(Vigil& vigil, ByteString contribution, bool last_round, SharedFd fd = nullptr);
  // Between rounds.
  void throw_if_called_off(Vigil& vigil);
  // Ends the meeting, and gives the other guests the reason.
  void call_off(const Fault& fault) noexcept;

 private:
  void on_message(wire::Message& message, const SharedFd& fd);
  void wait_for_round(ControlLock& lock, Vigil& vigil);
  bool came_early() const noexcept;
  void keep_vigil(ControlLock& lock, Vigil& vigil);

  Hub& hub_;
  const bool may_open_late_;
  wire::Attend ticket_;
  std::condition_variable changed_;
  std::optional<ParentLink> parent_;  // Until the destructor, which takes the mutex for it.

  std::optional<Gathering> gathering_;
  bool lacks_descriptor_ = false;
  std::optional<wire::Absent> absent_;
  std::optional<Fault> failure_;
  std::optional<wire::NodeLost> loss_;
};

}  // namespace tutti
