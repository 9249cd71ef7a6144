#pragma once

#include "tuning/tuner.h"

namespace tutti {

// The tuner's table, with what TUTTI_TUNING_FILE holds for this job and hardware. Whatever is wrong
// with the file is a warning.
ChoiceTable table_with_measurements(const Tuner& tuner, const Settings& settings);

}  // namespace tutti
