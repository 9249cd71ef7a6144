// What a node of MeetingPoint does where it is not its meeting's root.
#include "base/error.h"
#include "control/process/meeting_point.h"

namespace tutti {

ParentLink& MeetingPoint::parent_of(const MeetingKey& key) {
  Meeting& meeting = meetings_.at(key);
  if (meeting.parent) return *meeting.parent;
  const uint64_t host_key = meeting.path.front().endpoint.host_key;
  meeting.parent = std::make_unique<ParentLink>(
      [this, host_key](const wire::Node& node, bool /*is_first_contact*/) {
        return dial_(node.endpoint, host_key);
      },
      std::vector(meeting.path.begin() + 1, meeting.path.end()),
      [this, key](wire::Message& message, const SharedFd& fd) {
        on_message_from_parent(key, message, fd);
      });
  return *meeting.parent;
}

wire::Attend MeetingPoint::take_unsent(Meeting& meeting) {
  wire::Attend attend = *meeting.ticket;
  attend.relay = meeting.path.front();
  attend.has_descriptor = meeting.fd != nullptr;
  attend.parts = std::exchange(meeting.unsent, {});
  return attend;
}

void MeetingPoint::pass_up(const MeetingKey& key) {
  Meeting& meeting = meetings_.at(key);
  if (meeting.unsent.empty() || meeting.failure) return;
  wire::Attend attend = take_unsent(meeting);
  parent_of(key).hand_in(std::move(attend), std::move(meeting.fd));
}

void MeetingPoint::on_message_from_parent(const MeetingKey& key, wire::Message& message,
                                          const SharedFd& fd) try {
  with_errors_only([&] {
    Meeting& meeting = meetings_.at(key);
    if (meeting.failure) return;
    if (const auto* gathered = std::get_if<wire::Gathered>(&message)) {
      if (gathered->has_descriptor && !fd) fail_for_lost_descriptor();
      finish_round(key, {message, fd});
    } else if (std::holds_alternative<wire::Absent>(message)) {
      pass_down_absent(meeting, message);
    } else if (const auto* failure = std::get_if<wire::Failure>(&message)) {
      call_off(key, failure->fault);
    } else if (const auto* loss = std::get_if<wire::NodeLost>(&message)) {
      if (loss->cause == int(LinkEnd::Cause::Local)) throw Error(ncclSystemError, loss->detail);
      // Each guest words the loss itself, as it may know why that node has gone.
      const Packet packet(message);
      for (const auto& [link, child] : meeting.children) child.link->reply_and_close(packet);
      meetings_.erase(key);
    }
  });
} catch (const Error& error) {
  fail_here(key, error);
}

// Parts wait for the rest of their relay's share, but only until now, so that the root knows who is
// absent.
void MeetingPoint::take_relay_tick(const MeetingKey& key) {
  pass_up(key);
  Meeting& meeting = meetings_.at(key);
  const auto is_asking = [](const auto& entry) { return entry.second.awaits_absent; };
  if (std::none_of(meeting.children.begin(), meeting.children.end(), is_asking)) return;
  ParentLink& parent = parent_of(key);
  if (!parent.ask_who_is_absent())
    pass_down_absent(meeting, {wire::Absent{.silent = parent.node()}});
}

void MeetingPoint::pass_down_absent(Meeting& meeting, const Packet& absent) {
  for (auto& [link, child] : meeting.children) {
    if (std::exchange(child.awaits_absent, false)) child.link->send_packet(absent);
  }
}

bool MeetingPoint::is_relaying(const MeetingKey& key) const noexcept {
  const auto found = meetings_.find(key);
  return found != meetings_.end() && found->second.parent && found->second.parent->is_open();
}

}  // namespace tutti
