// The two ends of one measurement of a path.
#pragma once

#include "meeting/channel.h"

namespace tutti::cli::doctor {

// Sends a few pings, then data for this long. Returns the latency: half the shortest round trip.
double send_stream(const Channel& channel, double seconds, Moment deadline);

// Returns bytes per second, from asking for the stream until its end. Delays can only lower it.
double receive_stream(const Channel& channel, Moment deadline);

}  // namespace tutti::cli::doctor
