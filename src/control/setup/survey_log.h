// The INFO lines about topology, routes and choices, in NCCL's shapes where it has such a line.
#pragma once

#include "control/session.h"
#include "schedule/algorithms.h"
#include "topology/routes.h"
#include "tuning/tuner.h"

namespace tutti {

void log_hosts(const Session& session, const algorithms::Hosts& hosts, algorithms::Seat seat);
void log_machine(const topology::Machine& machine);
// For the rank at `index` among its host's `members`.
void log_own_routes(const topology::Machine& machine, const topology::HostRoutes& routes,
                    std::span<const int> members, int index);

void log_channels(int rank, const Fabric& fabric, const Tuner& tuner);
void log_choices(int rank, const Tuner& tuner);
// Says where `source`, in turning one table into the other, could not have its way with sums.
void log_overruling(int rank, std::string_view source, const Tuner& tuner,
                    const ChoiceTable& before, const ChoiceTable& after);
void log_choice_of_call(Collective kind, size_t segment_bytes, const Choice& choice) noexcept;

}  // namespace tutti
