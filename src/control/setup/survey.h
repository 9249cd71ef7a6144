// What the ranks work out together at init about where they are and how their calls will run.
// All ranks of the whole communicator call these together, on one island too.
#pragma once

#include <string_view>

#include "base/settings.h"
#include "control/session.h"
#include "tuning/tuner.h"

namespace tutti {

// Fills in the layout's rings and wiring from the machines' topology, and logs both. The bus id is
// empty on all ranks of a host communicator.
void arrange_layout(Session& session, Layout& layout, const Settings& settings,
                    std::string_view gpu_bus_id);

// Builds the tuner, with the tuner plugin's advice where all ranks got the same, and logs its
// choices. Throws as Tuner's constructor does. `fit` has the last word on the table, so that the
// log shows what the executor runs.
Tuner agree_on_tuner(Session& session, const Fabric& fabric, const Settings& settings,
                     const std::function<ChoiceTable(const ChoiceTable&)>& fit = {});

}  // namespace tutti
