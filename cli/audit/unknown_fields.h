// Columns and keys that the audit does not know. Versions and forks of the tests keep adding them,
// and one may be where a report counts its wrong results.
#pragma once

#include <string>
#include <string_view>

#include "audit/report.h"

namespace tutti::cli {

// "nwrong" for "#N_Wrong".
std::string plain_name_of(std::string_view name);

bool may_count_errors(std::string_view name);

// Adds the value to the run's possible errors if it looks like one.
void screen_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                          std::string_view value);
// The same, and lists the name as unused.
void add_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                       std::string_view value);

// Those, and the values that stand out in a field of zeros or of passes, whatever its name.
Sighting possible_errors_in(const RunFacts& facts);

}  // namespace tutti::cli
