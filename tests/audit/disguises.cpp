#include <fmt/core.h>

#include "reports.h"

namespace tutti::cli {
namespace {

std::string joined(const std::string& line, const std::string& separator) {
  std::string text;
  for (const std::string& field : fields_of(line)) text += (text.empty() ? "" : separator) + field;
  return text;
}

Disguise by_line(std::string name, const std::function<std::string(const std::string&)>& change) {
  return {std::move(name), [=](const std::string& text) { return map_lines(text, change); }};
}

Disguise prefixed(const std::string& prefix) {
  return by_line("prefix " + prefix, [=](const std::string& line) { return prefix + line; });
}

Disguise utf16(const std::string& mark, bool little) {
  return {fmt::format("UTF-16{} {}", little ? "LE" : "BE", mark.size()),
          [=](const std::string& text) {
            std::string bytes = mark;
            for (const char c : text) bytes += little ? std::string{c, '\0'} : std::string{'\0', c};
            return bytes;
          }};
}

std::string with_line_ends(const std::string& text, const std::string& end) {
  std::string changed;
  for (const std::string& line : lines_of(text)) changed += line + end;
  return changed;
}

std::string as_markdown(const std::string& line) {
  const std::string row = "| " + joined(line, " | ") + " |";
  return line.find("algbw") == std::string::npos ? row : row + "\n|---:|:---|---|";
}

}  // namespace

std::vector<Disguise> disguises() {
  const std::vector<Disguise> layouts{
      by_line("tabs", [](auto& line) { return joined(line, "\t"); }),
      by_line("Markdown", as_markdown),
      by_line(
          "colour",
          [](auto& line) { return "\x1b[1;32m" + joined(line, "\x1b[0m \x1b[36m") + "\x1b[K"; }),
      by_line("CSV", [](auto& line) { return joined(line, ","); })};
  const std::vector<Disguise> prefixes{prefixed("2026-01-05T10:11:12.123456789Z "),
                                       prefixed("[pod/nccl-launcher-0/main] "),
                                       prefixed("Jan  5 10:11:12 node7 job[311]: "),
                                       prefixed("1767607872.25 worker-1 | "), prefixed("> 12: ")};
  const std::vector<Disguise> encodings{
      {"CRLF", [](auto& text) { return with_line_ends(text, "\r\n"); }},
      {"PowerShell",
       [](auto& text) { return utf16("\xff\xfe", true).apply(with_line_ends(text, "\r\n")); }},
      utf16("\xfe\xff", false)};

  std::vector<Disguise> all{
      by_line("stray bytes", [](auto& line) { return line + std::string("\n# caf\xe9 \0", 9); }),
      {"a hole", [](auto& text) { return std::string(5000, '\0') + text; }},
      prefixed("node0.log:"),
      prefixed("[3] "),
      prefixed("[prterun-node0-77@1,0]<stdout>: "),
      prefixed("[10:11:12,345] "),
      {"CR", [](auto& text) { return with_line_ends(text, "\r"); }},
      {"BOM", [](auto& text) { return "\xef\xbb\xbf" + text; }},
      {"blank lines", [](auto& text) { return with_line_ends(text, "\n\n"); }},
      by_line("no-break spaces", [](auto& line) { return joined(line, "\u00a0\u00a0"); }),
      by_line("bold cells", [](auto& line) { return "|**" + joined(line, "**|**") + "**|"; }),
      by_line("debug log",
              [](auto& line) { return line + "\n7f3a0:9:9 [0] NCCL INFO Ring 00 : 0 1 2 3"; })};
  for (const auto* kind : {&layouts, &prefixes, &encodings})
    all.insert(all.end(), kind->begin(), kind->end());
  for (const Disguise& layout : layouts) {
    for (const Disguise& prefix : prefixes) {
      const Disguise& encoding = encodings[all.size() % encodings.size()];
      all.push_back(
          {layout.name + ", " + prefix.name + ", " + encoding.name, [=](const std::string& text) {
             return encoding.apply(prefix.apply(layout.apply(text)));
           }});
    }
  }
  return all;
}

}  // namespace tutti::cli
