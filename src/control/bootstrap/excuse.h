#pragma once

#include "control/messages/unique_id.h"
#include "control/process/hub.h"
#include "control/rendezvous.h"

namespace tutti {

// With the token that its listener expects.
Endpoint endpoint_for_joining(const wire::Invitation& invitation, const Settings& settings);

// decline_invitation(), for an id that has been parsed.
void send_excuse(const wire::Invitation& invitation, int rank, int size, const Settings& settings,
                 const Error& error, std::string_view purpose) noexcept;

// Rank 0 listens at NCCL_COMM_ID. Call it without the control mutex.
void open_fixed_meeting(Hub& hub, const wire::Invitation& invitation, const Settings& settings);

}  // namespace tutti
