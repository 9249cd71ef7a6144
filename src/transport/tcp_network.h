#pragma once

#include <memory>

#include "transport/network_control.h"

namespace tutti {

// `unreachable_seconds` is how long a peer's kernel may be silent; 0 is without limit.
std::unique_ptr<Network> make_tcp_network(std::unique_ptr<Connector> connector, int rank, int ranks,
                                          double unreachable_seconds);

}  // namespace tutti
