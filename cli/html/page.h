// One self-contained page of sweeps. Every string here is plain text, and is escaped on output.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analysis/sweep.h"

namespace tutti::cli {

struct PageCurve {
  std::string name;
  SweepAnalysis analysis;
  std::vector<SweepPoint> wrong_points = {};  // Drawn as crosses, apart from the line.
};

// A bandwidth chart and a latency chart, each with all the curves overlaid.
struct PageSection {
  std::string title;
  std::vector<PageCurve> curves = {};
  std::vector<std::string> findings = {};
  std::vector<std::string> notes = {};
};

struct Page {
  std::string title;
  std::string subtitle = {};
  std::vector<PageSection> sections = {};
  std::string closing_title = {};
  std::vector<std::string> closing_notes = {};
};

std::string render_page(const Page& page);

// Throws if a page there would replace a file of another kind.
void require_room_for_page(const std::string& path);

// Throws, naming the path and the cause, if the file cannot be written.
void write_page(const Page& page, const std::string& path);

}  // namespace tutti::cli
