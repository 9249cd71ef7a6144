// A machine with the routes that a job of one rank per GPU would take, and three ways to show it.
#pragma once

#include "common/json.h"
#include "control/setup/verbs_cards.h"
#include "topology/routes.h"

namespace tutti::cli {

struct TopologyPicture {
  topology::Machine machine;
  std::vector<std::string> gpus;  // By rank, on each host.
  int hosts = 1;
  topology::HostRoutes routes;
  Layout layout;  // With the rings that differ from each other.
  // Only of the machine that the command runs on.
  std::vector<verbs::Port> rdma_ports = {};
  std::vector<VerbsCards> rdma_of_gpu = {};  // Empty if no port works.
};

TopologyPicture picture_of(topology::Machine machine, std::vector<std::string> gpus, int hosts,
                           const Settings& settings);

void add_rdma_ports(TopologyPicture& picture, const Settings& settings);

// For each tree, each rank's parent, or -1.
std::vector<std::vector<int>> tree_parents(const TopologyPicture& picture);
// What a large all-reduce uses on one host.
Algorithm bulk_algorithm(const TopologyPicture& picture, bool order_matters);

std::string topology_text(const TopologyPicture& picture);
Json topology_json(const TopologyPicture& picture);
std::string topology_graphviz(const TopologyPicture& picture);

}  // namespace tutti::cli
