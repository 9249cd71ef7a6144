// How the other processes of `tutti bench` or `tutti doctor` reach the first.
#pragma once

#include <memory>

#include "base/settings.h"
#include "meeting/entrance.h"
#include "meeting/launcher.h"

namespace tutti::cli {

// For rank 0. A host's name may mean loopback to that host, so the settings choose the interfaces.
std::unique_ptr<Entrance> open_entrance(const MeetingPoint& point, const Token& token,
                                        const Settings& settings);

enum class IfRejected { TryAgain, GiveUp };

// Keeps calling, as rank 0 may start later than this process. Throws Error with the last cause.
Socket call_on_rank_zero(const MeetingPoint& point, const Token& token, double seconds,
                         IfRejected if_rejected);

// "on this host", or "at HOST:PORT".
std::string describe_place(const MeetingPoint& point);

}  // namespace tutti::cli
