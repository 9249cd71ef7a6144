#pragma once

#include "control/activity.h"
#include "control/session/seat.h"

namespace tutti {

// For the peers that a rank has sent most to. It needs the control mutex.
std::vector<LinkFigures> measure_links(const Seat& seat);

}  // namespace tutti
