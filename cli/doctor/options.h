#pragma once

#include <optional>
#include <string>

#include "base/settings.h"
#include "meeting/launcher.h"

namespace tutti::cli::doctor {

struct Options {
  std::string library = "tutti";
  double timeout_seconds = 60;  // For the driver, for the all-reduce, and for a host's answer.

  std::optional<MeetingPoint> meeting_point;
  double wait_seconds = 30;  // For processes to arrive, and for hosts to connect.
  double transfer_seconds = 0.2;
  int rounds = 8;
  double least_rate = 0;

  Settings settings;
};

}  // namespace tutti::cli::doctor
