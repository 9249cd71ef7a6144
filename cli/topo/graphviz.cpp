#include <fmt/core.h>

#include <algorithm>

#include "common/output.h"
#include "topo/picture.h"
#include "topology/describe.h"

namespace tutti::cli {
namespace {

// Graphviz reads backslashes and entities inside quotes too.
std::string dot_escaped(std::string_view text) {
  std::string escaped;
  for (const char character : one_line(text)) {
    if (character == '"' || character == '\\') escaped += '\\';
    escaped += character;
    if (character == '&') escaped += "amp;";
  }
  return escaped;
}

// Nodes are named by number, so that a file's text appears only in labels.
class MachineDrawing {
 public:
  explicit MachineDrawing(const TopologyPicture& picture)
      : picture_(picture), machine_(picture.machine) {
    for (const auto& [id, device] : machine_.devices) {
      nodes_.emplace(id, fmt::format("device{}", nodes_.size()));
    }
  }

  std::string draw() const {
    std::string text;
    for (const int node : machine_.numa_nodes) {
      text += fmt::format("    cpu{0} [label=\"NUMA node {0}\", shape=box3d];\n", node);
      if (const int first = *machine_.numa_nodes.begin(); node != first) {
        text += fmt::format("    cpu{} -> cpu{} [style=dotted, constraint=false];\n", first, node);
      }
    }
    bool has_switches = false;
    for (const auto& [id, device] : machine_.devices) {
      text += draw_device(id, device) + draw_nvlinks(id, device);
      has_switches |= device.nvlinks.contains(topology::kNvSwitches);
    }
    return has_switches ? text + "    nvswitches [label=\"NVSwitch fabric\", shape=hexagon];\n"
                        : text;
  }

 private:
  std::string cpu_of(const std::string& id) const {
    return fmt::format("cpu{}", machine_.numa_node_of(id));
  }

  std::string draw_device(const std::string& id, const topology::Device& device) const {
    std::string label = topology::tag_of(device.kind);
    const auto gpu = std::find(picture_.gpus.begin(), picture_.gpus.end(), id);
    if (gpu != picture_.gpus.end()) label += fmt::format(" {}", gpu - picture_.gpus.begin());
    label += "\\n" + dot_escaped(id);
    if (!device.name.empty()) label += "\\n" + dot_escaped(device.name);
    std::string text = fmt::format("    {} [label=\"{}\", shape={}];\n", nodes_.at(id), label,
                                   device.kind == topology::Device::Kind::Gpu ? "box" : "ellipse");
    if (machine_.numa_node_of(id) == topology::kNoNumaNode) return text;
    return text + fmt::format("    {} -> {};\n",
                              device.parent.empty() ? cpu_of(id) : nodes_.at(device.parent),
                              nodes_.at(id));
  }

  std::string draw_nvlinks(const std::string& id, const topology::Device& device) const {
    std::string text;
    for (const auto& [end, rate] : device.nvlinks) {
      const topology::Device* peer = machine_.find(end);
      const bool is_drawn = peer != nullptr && end < id && peer->nvlinks.contains(id);
      const std::string node = peer != nullptr                ? nodes_.at(end)
                               : end == topology::kNvSwitches ? "nvswitches"
                               : end == topology::kCpuEnd     ? cpu_of(id)
                                                              : "";
      if (is_drawn || node.empty()) continue;
      text += fmt::format("    {} -> {} [color=darkgreen, penwidth=2, label=\"{:g} GB/s\"];\n",
                          nodes_.at(id), node, rate / 1e9);
    }
    return text;
  }

  const TopologyPicture& picture_;
  const topology::Machine& machine_;
  std::map<std::string, std::string> nodes_;
};

// `sources` holds for each rank the one whose arrow points at it, or -1.
std::string draw_ranks(const char* kind, size_t number, const std::vector<int>& sources) {
  std::string text =
      fmt::format("  subgraph cluster_{0}{1} {{\n    label=\"{0} {1}\";\n", kind, number);
  for (size_t rank = 0; rank < sources.size(); ++rank) {
    text += fmt::format("    {0}{1}_{2} [label=\"{2}\", shape=circle];\n", kind, number, rank);
    if (sources[rank] < 0) continue;
    text += fmt::format("    {0}{1}_{2} -> {0}{1}_{3};\n", kind, number, sources[rank], rank);
  }
  return text + "  }\n";
}

}  // namespace

std::string topology_graphviz(const TopologyPicture& picture) {
  std::string text = fmt::format(
      "digraph topology {{\n  subgraph cluster_machine {{\n    label=\"{}\";\n"
      "    edge [dir=none];\n{}  }}\n",
      dot_escaped(topology::summary_of(picture.machine)), MachineDrawing(picture).draw());
  for (size_t number = 0; number < picture.layout.rings.size(); ++number) {
    const std::vector<int>& ring = picture.layout.rings[number];
    std::vector<int> previous(ring.size());
    for (size_t place = 0; place < ring.size(); ++place) {
      previous[ring[(place + 1) % ring.size()]] = ring[place];
    }
    text += draw_ranks("ring", number, previous);
  }
  size_t number = 0;
  for (const std::vector<int>& parents : tree_parents(picture)) {
    text += draw_ranks("tree", number++, parents);
  }
  return text + "}\n";
}

}  // namespace tutti::cli
