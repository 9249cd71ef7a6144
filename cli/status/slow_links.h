#pragma once

#include "status/findings.h"

namespace tutti::cli::status {

// A host whose TCP connections are so much slower than the others that the job feels it.
std::optional<Finding> find_slow_link(const Communicator& communicator);

}  // namespace tutti::cli::status
