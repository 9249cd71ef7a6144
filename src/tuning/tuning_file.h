// The file that `tutti tune` writes, and TUTTI_TUNING_FILE names: measured choices, a line each.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tuning/tuner.h"

namespace tutti {

// What a measurement holds for.
struct TuningKey {
  Medium medium = Medium::CpuMemory;
  int ranks = 0;
  int hosts = 0;
  std::string hardware;  // The model of CPU or GPU.

  bool operator==(const TuningKey&) const = default;
};

// Precedes the key in a rank's log.
inline constexpr std::string_view kTuningKeyLabel = "Tuning: the key for TUTTI_TUNING_FILE is ";

// "cpu 4 1 AMD EPYC 9654". The parser throws ncclInvalidArgument.
std::string spell_key(const TuningKey& key);
TuningKey parse_key(std::string_view text);

struct TuningRow {
  Collective kind = Collective::AllReduce;
  size_t from_bytes = 0;  // Of a segment. Both ends count.
  size_t to_bytes = 0;
  Algorithm algorithm = Algorithm::Direct;
  std::optional<Protocol> protocol;  // Without one, the cost model picks.
  TuningKey key;

  bool operator==(const TuningRow&) const = default;
};

std::string spell_row(const TuningRow& row);

struct TuningFile {
  std::vector<TuningRow> rows;
  std::vector<std::string> problems;  // Lines that were left out, and why.
};

// Empty text has no rows. Both throw ncclInvalidArgument if it is no tuning file of this version.
TuningFile parse_tuning_file(std::string_view text);
// Adds rows, and takes the sizes that were `measured` out of older ones. All else stays as written.
std::string merge_tuning_file(std::string_view text, std::span<const TuningRow> measured,
                              std::span<const TuningRow> rows);

// The tuner's table with these rows, whatever their keys, as far as its rules allow. Later ones
// win.
ChoiceTable apply_rows(const Tuner& tuner, std::span<const TuningRow> rows);

}  // namespace tutti
