#include "transport/rdma_ports.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/settings_forms.h"
#include "plugin/text_file.h"

namespace tutti {
namespace {

std::string port_attribute(const std::string& folder, const char* name) {
  return std::string(trim_blanks(read_text_file(folder + '/' + name).text));
}

}  // namespace

std::vector<RdmaPort> list_rdma_ports(const std::string& root) {
  std::vector<RdmaPort> ports;
  for (const std::string& folder : paths_matching(root + "/sys/class/infiniband/*/ports/*")) {
    const std::vector<std::string_view> parts = split_list(folder, '/');
    ports.push_back({fmt::format("{}:{}", parts[parts.size() - 3], parts.back()),
                     port_attribute(folder, "state") == "4: ACTIVE",
                     port_attribute(folder, "link_layer") + ", " + port_attribute(folder, "rate")});
  }
  return ports;
}

std::string describe_active_ports(const std::vector<RdmaPort>& ports) {
  std::map<std::string, int> counts;
  for (const RdmaPort& port : ports) {
    if (port.is_active) ++counts[port.link];
  }
  std::string text;
  for (const auto& [link, count] : counts) {
    text += fmt::format("{}{} x {}", text.empty() ? "" : "; ", count, link);
  }
  return text;
}

// EFA is neither of the two link layers that the kernel has a name for.
bool has_active_efa(const std::vector<RdmaPort>& ports) {
  return std::any_of(ports.begin(), ports.end(), [](const RdmaPort& port) {
    return port.is_active && (port.name.starts_with("efa") || port.link.starts_with("Unknown"));
  });
}

}  // namespace tutti
