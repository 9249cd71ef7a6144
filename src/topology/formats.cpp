#include "topology/formats.h"

#include <charconv>

#include "base/error.h"
#include "plugin/text_file.h"

namespace tutti::topology {
namespace {

constexpr size_t kLongestQuote = 40;

std::vector<Machine> machines_in(const XmlElement& root) {
  const bool is_hwloc = root.name == "topology";
  if (root.name == "graphs") {
    root.reject("this holds NCCL's rings; give the file that NCCL_TOPO_DUMP_FILE names instead");
  }
  if (!is_hwloc && root.name != "system") {
    root.reject("expected hwloc's <topology> or NCCL's <system>");
  }
  std::vector<Machine> machines =
      is_hwloc ? std::vector{machine_from_hwloc(root)} : machines_from_nccl(root);
  for (Machine& machine : machines) {
    if (machine.all_of(Device::Kind::Gpu).size() > kMostGpus) {
      fail(ncclInvalidArgument, "it has more than the limit of {} GPUs", kMostGpus);
    }
    machine.sources = {is_hwloc ? "hwloc XML" : "NCCL XML"};
  }
  return machines;
}

Machine first_of(std::vector<Machine> hosts) {
  if (hosts.size() > 1) {
    hosts[0].notes.push_back(
        fmt::format("the file describes {} hosts, and only the first is used", hosts.size()));
  }
  return std::move(hosts[0]);
}

}  // namespace

std::vector<Machine> parse_topology_hosts(std::string_view text) {
  std::vector<Machine> hosts;
  for (const XmlElement& root : parse_xml(text)) {
    for (Machine& machine : machines_in(root)) hosts.push_back(std::move(machine));
    if (hosts.size() > kMostTopologyHosts) {
      fail(ncclInvalidArgument, "it has more than the limit of {} hosts", kMostTopologyHosts);
    }
  }
  return hosts;
}

std::vector<Machine> read_topology_hosts(const std::string& path) try {
  const TextFile file = read_text_file(path, kMostTopologyBytes);
  if (!file.error.empty()) fail(ncclInvalidArgument, "it {}", file.error);
  std::vector<Machine> hosts = parse_topology_hosts(file.text);
  for (Machine& host : hosts) host.sources = {fmt::format("{} ({})", path, host.sources[0])};
  return hosts;
} catch (const Error& error) {
  fail(ncclInvalidArgument, "{}: {}", path, error.what());
}

Machine parse_topology(std::string_view text) { return first_of(parse_topology_hosts(text)); }

Machine read_topology_file(const std::string& path) { return first_of(read_topology_hosts(path)); }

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
