#include "html/page.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/output.h"
#include "common/units.h"
#include "html/chart.h"
#include "html/escape.h"

namespace tutti::cli {
namespace {

constexpr const char* kPageHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #59636e; --rule: #dde2e7;
  --bad: #b3261e; --bad-paper: #fdeceb;
  --c0: #0b62c4; --c1: #b85400; --c2: #147a4f; --c3: #8a45c2; --c4: #ad2a78; --c5: #66701a; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14171c; --ink: #e4e8ed; --faint: #9ba6b2; --rule: #2e353e;
    --bad: #ff8a80; --bad-paper: #361a1a;
    --c0: #62adff; --c1: #ffab52; --c2: #4fd19b; --c3: #c49bff; --c4: #ff8cc8; --c5: #c6d35c; }
}
body { margin: 0 auto; padding: 24px; max-width: 1160px; background: var(--paper);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 24px; }
h2 { margin: 28px 0 10px; padding-top: 18px; border-top: 1px solid var(--rule); font-size: 18px; }
p { margin: 4px 0; color: var(--faint); }
ul { margin: 10px 0; padding-left: 22px; }
.findings { padding: 10px 14px 10px 30px; border-left: 4px solid var(--bad);
  background: var(--bad-paper); }
.charts { display: flex; flex-wrap: wrap; gap: 8px 24px; }
figure { flex: 1 1 440px; margin: 0; }
figcaption { font-weight: 600; }
text { fill: var(--faint); font-size: 12px; }
g text { fill: currentColor; font-weight: 600; stroke: var(--paper); stroke-width: 4px;
  paint-order: stroke; stroke-linejoin: round; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-dasharray: var(--dash); }
circle { fill: currentColor; stroke: transparent; stroke-width: 8; }
.grid { stroke: var(--rule); }
.mark { stroke: currentColor; stroke-dasharray: 3 4; }
.knee { fill: none; stroke: currentColor; stroke-width: 2; }
.wrong { stroke: var(--bad); stroke-width: 2; }
.swatch { width: 30px; margin-right: 8px; vertical-align: middle; }
.curve0 { color: var(--c0); } .curve1 { color: var(--c1); } .curve2 { color: var(--c2); }
.curve3 { color: var(--c3); } .curve4 { color: var(--c4); } .curve5 { color: var(--c5); }
.figures { overflow-x: auto; }
table { margin: 8px 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 0 4px 28px; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: nowrap; }
th { color: var(--faint); font-weight: 400; }
tr > :first-child { padding-left: 0; min-width: 150px; text-align: left; white-space: normal; }
summary { cursor: pointer; color: var(--faint); }
</style>
)";

std::string render_list(const std::vector<std::string>& items, const char* attributes = "") {
  if (items.empty()) return "";
  std::string html = fmt::format("<ul{}>\n", attributes);
  for (const std::string& item : items) html += fmt::format("<li>{}</li>\n", escape_html(item));
  return html + "</ul>\n";
}

std::string render_legend(const std::vector<PageCurve>& curves) {
  std::string html =
      "<div class=\"figures\"><table><tr><th>Curve<th>Plateau<th>Knee (bucket size)"
      "<th>Fitted alpha<th>Fitted bandwidth<th>Predicted knee</tr>\n";
  const std::string none = "none";
  for (size_t i = 0; i < curves.size(); ++i) {
    const auto& plateau = curves[i].analysis.plateau;
    const auto& fit = curves[i].analysis.fit;
    html += fmt::format(
        "<tr><td>{}{}<td>{}<td>{}<td>{}<td>{}<td>{}</tr>\n", render_swatch(i),
        escape_html(curves[i].name), plateau ? format_bandwidth(plateau->busbw) : none,
        plateau ? format_size(double(plateau->knee_bytes)) : none,
        fit ? format_time(fit->alpha_us / 1e6) : none, fit ? format_bandwidth(fit->busbw) : none,
        fit ? format_size(fit->knee_bytes) : none);
  }
  return html + "</table></div>\n";
}

std::string render_section(const PageSection& section) {
  const std::vector<PageCurve>& curves = section.curves;
  std::string html = fmt::format("<h2>{}</h2>\n", escape_html(section.title));
  html += render_list(section.findings, " class=\"findings\"");
  const std::string charts =
      render_chart(curves, ChartKind::Bandwidth) + render_chart(curves, ChartKind::Latency);
  if (charts.empty()) return html + render_list(section.notes);
  html += fmt::format("<div class=\"charts\">\n{}</div>\n", charts);
  if (std::any_of(curves.begin(), curves.end(), [](auto& c) { return !c.wrong_points.empty(); })) {
    html += "<p>A cross marks a size whose result was wrong. The analysis leaves it out.</p>\n";
  }
  html += render_legend(curves) + render_list(section.notes);
  for (const PageCurve& curve : curves) {
    html += fmt::format("<details{}><summary>Analysis of {}</summary>\n{}</details>\n",
                        &curve == curves.data() ? " open" : "", escape_html(curve.name),
                        render_list(describe_sweep(curve.analysis)));
  }
  return html;
}

}  // namespace

std::string render_page(const Page& page) {
  std::string html = kPageHead;
  html += fmt::format("<title>{0}</title></head><body>\n<h1>{0}</h1>\n<p>{1}</p>\n",
                      escape_html(page.title), escape_html(page.subtitle));
  for (const PageSection& section : page.sections) html += render_section(section);
  if (!page.closing_notes.empty()) {
    html += render_section({.title = page.closing_title, .notes = page.closing_notes});
  }
  return html + "</body></html>\n";
}

void require_room_for_page(const std::string& path) {
  require_replaceable(path, "an HTML page", {"<!doctype html"});
}

void write_page(const Page& page, const std::string& path) { write_file(path, render_page(page)); }

}  // namespace tutti::cli
