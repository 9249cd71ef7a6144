// Spreads a rank's lanes over several threads, as one core moves only 2 to 3 GB/s through TCP.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "transport/network.h"

namespace tutti {

// The caller's thread keeps the first network, with lane 0 and the lanes that are not a
// collective's, so small calls and transfers are handed to no other. Each further network gets a
// thread when it is first used. All ranks need the same number, none of which registers memory.
// Any of the threads may call `on_no_memory`, which must fail the session.
std::unique_ptr<Network> spread_over_threads(std::vector<std::unique_ptr<Network>> networks,
                                             int ranks, const std::function<void()>& on_no_memory);

}  // namespace tutti
