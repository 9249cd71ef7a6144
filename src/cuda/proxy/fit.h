// Fits the tuner's choices to what a proxy has: its slots, and its threads for the network.
#pragma once

#include "tuning/tuner.h"

namespace tutti::cuda {

// Equal arguments give equal tables, so all ranks fit alike.
ChoiceTable fit_to_proxy(const ChoiceTable& table, const Fabric& fabric, int network_threads);

}  // namespace tutti::cuda
