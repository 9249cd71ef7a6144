// The JSON of `tutti bench --json`, nccl-tests -J and rccl-tests -Z json.
#pragma once

#include "audit/records.h"
#include "common/json.h"

namespace tutti::cli {

// Throws InputError for an object that is one of these only in part.
// False if the object is of no kind that the audit knows.
bool read_json_report(const Json& object, uint64_t line, ReportSink& sink, RecordJoiner& records);

}  // namespace tutti::cli
