#include "common/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "common/input_error.h"

namespace tutti::cli {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

struct Quantity {
  double value;
  std::string_view unit;
};

constexpr std::array<Unit, 4> kTimeUnits{{{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}}};
constexpr std::array<Unit, 4> kOtherTimeUnits{
    {{"\u00b5s", 1e-6}, {"\u03bcs", 1e-6}, {"sec", 1}, {"min", 60}}};
constexpr std::array<Unit, 5> kSizeUnits{
    {{"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}}};
constexpr std::array<Unit, 4> kRateUnits{{{"B/s", 1}, {"kB/s", 1e3}, {"MB/s", 1e6}, {"GB/s", 1e9}}};

std::string_view without_margins(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = char(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::optional<Quantity> read_quantity(std::string_view text) {
  text = without_margins(text);
  double value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || !std::isfinite(value) || std::signbit(value)) return std::nullopt;
  return Quantity{value, without_margins(text.substr(size_t(rest - text.data())))};
}

// The scale of "", "k", "ki", "m", "mi" and so on.
std::optional<double> scale_of_prefix(std::string_view prefix, double plain_base) {
  if (prefix.empty()) return 1;
  const size_t power = std::string_view("kmgt").find(prefix[0]);
  if (power == std::string_view::npos || (prefix.size() > 1 && prefix.substr(1) != "i")) return {};
  return std::pow(prefix.size() > 1 ? 1024 : plain_base, double(power + 1));
}

std::optional<double> scale_of_rate(std::string_view unit) {
  if (unit.empty()) return 1e9;
  constexpr std::array<Unit, 6> kEndings{
      {{"B/s", 1}, {"Bps", 1}, {"b/s", 0.125}, {"bps", 0.125}, {"bit/s", 0.125}, {"bit", 0.125}}};
  for (const Unit& ending : kEndings) {
    if (!unit.ends_with(ending.name)) continue;
    unit.remove_suffix(ending.name.size());
    const auto scale = scale_of_prefix(in_lower_case(unit), 1000);
    return scale ? std::optional(*scale * ending.scale) : std::nullopt;
  }
  return std::nullopt;
}

// Three significant digits or a whole number, in the largest unit that the value reaches.
std::string format_in(std::span<const Unit> units, double value) {
  Unit unit = units.front();
  for (const Unit& larger : units) {
    if (std::abs(value) >= larger.scale * 0.9995) unit = larger;
  }
  const double scaled = value / unit.scale;
  if (std::abs(scaled) >= 999.5) return fmt::format("{:.0f} {}", scaled, unit.name);
  return fmt::format("{:.3g} {}", scaled, unit.name);
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  const auto quantity = read_quantity(text);
  std::string unit = in_lower_case(quantity ? quantity->unit : "");
  const bool names_bytes = unit.ends_with('b');
  if (names_bytes) unit.pop_back();
  const auto scale = scale_of_prefix(unit, names_bytes ? 1000 : 1024);
  if (!quantity || !scale) refuse("'{}' is not a size; write one like 4096, 64K or 1.5GiB", text);
  const double bytes = quantity->value * *scale;
  if (bytes > 0x1p53) refuse("'{}' is above the largest size, 8192 TiB", text);
  if (*scale == 1 && bytes != std::floor(bytes)) refuse("'{}' is no whole number of bytes", text);
  return uint64_t(std::llround(bytes));
}

double parse_time(std::string_view text) {
  if (const auto quantity = read_quantity(text)) {
    if (quantity->value == 0 && quantity->unit.empty()) return 0;
    for (const auto& units : {kTimeUnits, kOtherTimeUnits}) {
      for (const Unit& unit : units) {
        const double seconds = quantity->value * unit.scale;
        if (unit.name == in_lower_case(quantity->unit) && std::isfinite(seconds)) return seconds;
      }
    }
  }
  refuse("'{}' is not a time; write a number and a unit, like 850ns, 12us, 5ms or 2s", text);
}

double parse_rate(std::string_view text) {
  const auto quantity = read_quantity(text);
  const auto scale = quantity ? scale_of_rate(quantity->unit) : std::nullopt;
  if (!scale || !std::isfinite(quantity->value * *scale)) {
    refuse("'{}' is not a rate; write one like 25GB/s (bytes) or 200Gb/s (bits)", text);
  }
  return quantity->value * *scale;
}

double parse_fraction(std::string_view text) {
  const auto quantity = read_quantity(text);
  if (quantity && quantity->unit == "%") return quantity->value / 100;
  if (quantity && quantity->unit.empty() && quantity->value < 1) return quantity->value;
  refuse("'{}' is not a fraction; write one like 5% or 0.05", text);
}

int parse_integer(std::string_view text, int least, int most) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || rest != end || value < least || value > most) {
    refuse("'{}' is not a whole number from {} to {}", text, least, most);
  }
  return value;
}

size_t parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  const auto plain = [](std::string_view name) {
    std::string letters = in_lower_case(name);
    std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
    return letters;
  };
  std::string listed;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (plain(choices[i]) == plain(text)) return i;
    listed += fmt::format("{}{}", i == 0 ? "" : ", ", choices[i]);
  }
  refuse("'{}' is not one of {}", text, listed);
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    items.emplace_back(without_margins(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

std::string counted(uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_size(double bytes) { return format_in(kSizeUnits, bytes); }
std::string format_time(double seconds) { return format_in(kTimeUnits, seconds); }
std::string format_rate(double bytes_per_second) { return format_in(kRateUnits, bytes_per_second); }

}  // namespace tutti::cli
