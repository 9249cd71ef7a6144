// The link from a guest or a relay to the next node of its meeting's tree. Everything here needs
// the control mutex.
#pragma once

#include "control/rpc/link.h"

namespace tutti {

// Opens a link for a node of this process, which counts as being on the host `own_host_key`.
using Dial = std::function<std::shared_ptr<Link>(const Endpoint& endpoint, uint64_t own_host_key)>;

// For a guest or a relay whose link has ended before its meeting has.
Fault loss_fault(int rank, const std::string& name, const LinkEnd& end, const std::string& purpose);
// A message has come without the descriptor that it announces.
[[noreturn]] void fail_for_lost_descriptor();

class ParentLink {
 public:
  // `is_first_contact` is true until any node has heard of this child.
  using DialNode =
      std::function<std::shared_ptr<Link>(const wire::Node& node, bool is_first_contact)>;

  // `path` leads from the parent to the root. `on_message` gets Gathered, Absent, Failure and
  // NodeLost, and may destroy this object.
  ParentLink(DialNode dial, std::vector<wire::Node> path, Link::OnMessage on_message);
  ParentLink(const ParentLink&) = delete;
  ParentLink& operator=(const ParentLink&) = delete;
  ~ParentLink();

  // The first call of either opens the link.
  void hand_in(wire::Attend attend, SharedFd fd);
  void call_off(wire::Attend ticket, const Fault& fault);
  // After call_off(). If the relay has not answered, this takes the reason to the root instead.
  bool turn_to_root();
  // Dials anew, and repeats all that was handed in.
  void connect();

  // Call it about once a tick while a round lasts. False while the parent does not answer.
  bool ask_who_is_absent();
  // Pauses grow with the time waited, so a long wait costs little and a short one is not drawn out.
  ControlClock::duration pause_between(ControlClock::duration shortest,
                                       ControlClock::duration longest) const noexcept;

  const std::vector<wire::Node>& path() const noexcept { return path_; }
  const wire::Node& node() const noexcept { return path_.front(); }
  bool is_open() const noexcept { return link_ && !link_->closed(); }
  bool has_been_answered() const noexcept { return has_reached_node_ || ticket_.was_referred; }

 private:
  void receive(wire::Message& message, const SharedFd& fd);
  void lose(const LinkEnd& end);
  void excuse_with(const Fault& fault);
  void put_off_next_question() noexcept;
  void tell_root_of_silence();

  const DialNode dial_;
  const Link::OnMessage on_message_;
  std::vector<wire::Node> path_;
  std::shared_ptr<Link> link_;
  std::shared_ptr<Link> link_to_root_;
  bool has_reached_node_ = false;
  bool may_have_handed_in_ = false;  // At a relay that has been lost since.

  // With all parts of this round.
  wire::Attend ticket_;
  SharedFd fd_;
  Moment round_began_;
  Moment next_question_;
  std::optional<Moment> asked_at_;
  double tell_root_after_seconds_ = 0;
};

}  // namespace tutti
