#include "topology/formats.h"

#include <charconv>

#include "base/error.h"
#include "plugin/text_file.h"

namespace tutti::topology {
namespace {

constexpr size_t kLongestQuote = 40;

}  // namespace

Machine parse_topology(std::string_view text) {
  const XmlElement root = parse_xml(text);
  const bool is_hwloc = root.name == "topology";
  if (!is_hwloc && root.name != "system") {
    root.reject("expected hwloc's <topology> or NCCL's <system>");
  }
  Machine machine = is_hwloc ? machine_from_hwloc(root) : machine_from_nccl(root);
  if (machine.all_of(Device::Kind::Gpu).size() > kMostGpus) {
    fail(ncclInvalidArgument, "it has more than the limit of {} GPUs", kMostGpus);
  }
  machine.sources = {is_hwloc ? "hwloc XML" : "NCCL XML"};
  return machine;
}

Machine read_topology_file(const std::string& path) try {
  const TextFile file = read_text_file(path, kMostTopologyBytes);
  if (!file.error.empty()) fail(ncclInvalidArgument, "it {}", file.error);
  Machine machine = parse_topology(file.text);
  machine.sources = {fmt::format("{} ({})", path, machine.sources[0])};
  return machine;
} catch (const Error& error) {
  fail(ncclInvalidArgument, "{}: {}", path, error.what());
}

std::string bus_id_in(const XmlElement& element, std::string_view attribute) {
  const std::optional<std::string> id = parse_bus_id(element[attribute]);
  if (!id) {
    element.reject(fmt::format("{} is \"{}\", not a PCI bus id such as 0000:3b:00.0", attribute,
                               element[attribute].substr(0, kLongestQuote)));
  }
  return *id;
}

int64_t number_in(const XmlElement& element, std::string_view what, std::string_view text,
                  int base) {
  if (text.empty()) return 0;
  const bool has_prefix = text.starts_with("0x") || text.starts_with("0X");
  const std::string_view digits = text.substr(has_prefix ? 2 : 0);
  const char* const end = digits.data() + digits.size();
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, value, has_prefix ? 16 : base);
  if (error != std::errc() || stop != end) {
    element.reject(
        fmt::format("{} is \"{}\", not a whole number", what, text.substr(0, kLongestQuote)));
  }
  return value;
}

}  // namespace tutti::topology
