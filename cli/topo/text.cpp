#include <fmt/core.h>

#include <algorithm>

#include "common/output.h"
#include "topo/picture.h"
#include "topology/describe.h"

namespace tutti::cli {
namespace {

std::string nic_label(const TopologyPicture& picture, size_t gpu) {
  const std::string& id = picture.routes.nic_of_rank[gpu];
  const topology::Device* nic = picture.machine.find(id);
  if (nic == nullptr) return "-";
  return fmt::format("{} ({})", one_line(nic->name.empty() ? id : nic->name),
                     name_of(topology::pci_path(picture.machine, picture.gpus[gpu], id)));
}

std::string rdma_list(const TopologyPicture& picture) {
  if (picture.rdma_ports.empty()) return "";
  std::string text = "\nRDMA ports\n";
  for (const verbs::Port& port : picture.rdma_ports) {
    text += fmt::format("  {}\n", one_line(port.name() + ": " + port.describe()));
  }
  for (size_t gpu = 0; gpu < picture.rdma_of_gpu.size(); ++gpu) {
    text += fmt::format("  GPU {} uses {}\n", gpu,
                        one_line(picture.rdma_of_gpu[gpu].describe_gpu_use()));
  }
  return text;
}

std::string gpu_table(const TopologyPicture& picture) {
  std::string text =
      fmt::format("\n{:>4}  {:<14}{:>4}  {}\n", "GPU", "Bus id", "NUMA", "Nearest NIC");
  for (size_t gpu = 0; gpu < picture.gpus.size(); ++gpu) {
    text += fmt::format("{:>4}  {:<14}{:>4}  {}\n", gpu, one_line(picture.gpus[gpu]),
                        picture.machine.numa_node_of(picture.gpus[gpu]), nic_label(picture, gpu));
  }
  return text;
}

std::string path_table(const TopologyPicture& picture) {
  std::string text = "\nPaths\n    ";
  for (size_t gpu = 0; gpu < picture.gpus.size(); ++gpu) text += fmt::format("{:>5}", gpu);
  std::set<std::string> causes;
  for (size_t gpu = 0; gpu < picture.gpus.size(); ++gpu) {
    text += fmt::format("\n{:>4}", gpu);
    for (const topology::Access& access : picture.routes.access[gpu]) {
      const bool is_staged = access.staged_because != nullptr;
      text += fmt::format(" {}{}", is_staged ? '*' : ' ',
                          access.path == topology::Path::Loc ? "  -" : name_of(access.path));
      if (is_staged) causes.insert(access.staged_because);
    }
  }
  for (const std::string& cause : causes) text += "\n* Staged through host memory, as " + cause;
  return text + "\n";
}

std::string ring_list(const TopologyPicture& picture) {
  std::string text = "\nRings\n";
  const size_t per_host = picture.gpus.size();
  for (size_t number = 0; number < picture.layout.rings.size(); ++number) {
    const std::vector<int>& ring = picture.layout.rings[number];
    text += fmt::format("{:>4}:", number);
    for (size_t place = 0; place < ring.size(); ++place) {
      text += fmt::format(" {}", ring[place]);
      if (picture.hosts == 1 || (place + 1) % per_host != 0) continue;
      const std::string nic = nic_label(picture, size_t(ring[place]) % per_host);
      text += fmt::format(" [{}]", nic == "-" ? "network" : nic);
    }
    text += '\n';
  }
  return text;
}

std::string subtree_text(const std::vector<int>& parents, int parent) {
  std::string text;
  for (int rank = 0; rank < int(parents.size()); ++rank) {
    if (parents[rank] != parent) continue;
    const std::string below = subtree_text(parents, rank);
    text += fmt::format("{}{}{}", text.empty() ? "" : " ", rank,
                        below.empty() ? "" : "(" + below + ")");
  }
  return text;
}

std::string tree_list(const TopologyPicture& picture) {
  std::string text = "\nTrees, two for each ring, as parent(children)\n";
  int number = 0;
  for (const std::vector<int>& parents : tree_parents(picture)) {
    text += fmt::format("{:>4}: {}\n", number++, subtree_text(parents, -1));
  }
  return text;
}

}  // namespace

std::string topology_text(const TopologyPicture& picture) {
  std::string text = one_line(topology::summary_of(picture.machine)) + "\n";
  for (const std::string& note : picture.machine.notes) text += "Note: " + one_line(note) + "\n";
  text += '\n';
  for (const std::string& line : topology::outline_of(picture.machine))
    text += one_line(line) + "\n";
  text += rdma_list(picture);
  if (picture.gpus.empty()) return text + "\nWithout GPUs, rings and trees go in rank order.\n";
  text += gpu_table(picture);
  if (picture.gpus.size() > 1) text += path_table(picture);
  if (picture.layout.rings.empty()) return text + "\nOne GPU needs no rings or trees.\n";
  text += ring_list(picture) + tree_list(picture);
  if (picture.hosts > 1) return text;
  const Algorithm usual = bulk_algorithm(picture, false);
  const Algorithm in_order = bulk_algorithm(picture, true);
  text += fmt::format("\nA large all-reduce uses {}", name_of(usual));
  if (in_order == usual) return text + ".\n";
  return text +
         fmt::format(", but a floating-point sum uses {} to keep its order.\n", name_of(in_order));
}

}  // namespace tutti::cli
