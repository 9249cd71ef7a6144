#pragma once

#include "doctor/options.h"
#include "doctor/report.h"

namespace tutti::cli::doctor {

// Rank 0 shows the report, and every process returns its verdict.
Exit examine_job(const Options& options, const Launcher& launcher, Format format);

}  // namespace tutti::cli::doctor
