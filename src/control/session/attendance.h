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
  // A few times a second in a small meeting, with a fresh answer from the meeting's host, or null
  // if it is silent.
  virtual void still_absent(const wire::Absent* absent) = 0;
  virtual Fault explain_loss_of_host(const LinkEnd& end) = 0;
};

struct Gathering {
  uint64_t nonce = 0;
  ByteString contributions;
  SharedFd fd;
};

class Attendance {
 public:
  struct Venue {
    Endpoint endpoint;
    bool may_open_late = false;  // Keep dialling while nothing listens there.
  };

  Attendance(Hub& hub, Venue venue, const Origin& origin, wire::Attend ticket);
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;
  ~Attendance();

  // Blocks until every guest has handed in its part. A meeting that fails throws FaultError.
  Gathering round(Vigil& vigil, ByteString contribution, bool last_round, SharedFd fd = nullptr);
  // Between rounds.
  void throw_if_called_off(Vigil& vigil);
  // Ends the meeting, and gives the other guests the reason.
  void call_off(const Fault& fault) noexcept;

 private:
  void dial();
  void on_message(wire::Message& message, const SharedFd& fd);
  void wait_for_round(ControlLock& lock, Vigil& vigil, const Packet& packet);
  bool came_early() const noexcept;
  void redial_if_early(ControlLock& lock, const Packet& packet);
  void put_off_next_question();
  void keep_vigil(ControlLock& lock, Vigil& vigil);

  Hub& hub_;
  Venue venue_;
  Origin origin_;
  wire::Attend ticket_;
  std::shared_ptr<Link> link_;
  std::condition_variable changed_;

  bool heard_from_host_ = false;
  std::optional<Gathering> gathering_;
  bool lacks_descriptor_ = false;
  std::optional<wire::Absent> absent_;
  std::optional<Fault> failure_;
  std::optional<LinkEnd> end_;

  Moment round_began_;
  Moment next_question_;
  std::optional<Moment> asked_at_;
};

}  // namespace tutti
