// Which ranks slow a running job down. It compares only durations, so hosts need no common clock.
#pragma once

#include "status/findings.h"

namespace tutti::cli::status {

std::vector<Finding> find_stragglers(const Job& job);

}  // namespace tutti::cli::status
