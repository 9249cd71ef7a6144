#include "topo/picture.h"

#include <algorithm>

#include "base/call.h"
#include "tuning/tuner.h"

namespace tutti::cli {

TopologyPicture picture_of(topology::Machine machine, std::vector<std::string> gpus, int hosts,
                           const Settings& settings) {
  TopologyPicture picture{std::move(machine), std::move(gpus), hosts, {}, {}};
  if (picture.gpus.empty()) return picture;
  picture.routes = topology::plan_routes(picture.machine, picture.gpus, settings, hosts > 1);
  const auto per_host = int(picture.gpus.size());
  Layout& layout = picture.layout;
  layout.wiring = picture.routes.wiring;
  for (int rank = 0; rank < hosts * per_host; ++rank)
    layout.host_of_rank.push_back(rank / per_host);
  for (int number = 0; number < int(picture.routes.rings.size()); ++number) {
    std::vector<int> ring;
    for (int host = 0; host < hosts; ++host) {
      for (const int index : topology::ring_on_host(picture.routes, number, host)) {
        ring.push_back(host * per_host + index);
      }
    }
    if (ring.size() > 1) layout.rings.push_back(std::move(ring));
  }
  // Channels past the last ring start over, so a list that repeats itself need not.
  for (size_t period = 1; period < layout.rings.size(); ++period) {
    const auto repeat = layout.rings.begin() + ptrdiff_t(period);
    if (hosts > 1 && std::equal(repeat, layout.rings.end(), layout.rings.begin())) {
      layout.rings.resize(period);
    }
  }
  return picture;
}

void add_rdma_ports(TopologyPicture& picture, const Settings& settings) {
  picture.rdma_ports = verbs::find_ports(settings).ports;
  for (const std::string& gpu : picture.gpus) {
    VerbsCards choice = choose_verbs_cards(settings, gpu);
    if (choice.cards.empty()) return picture.rdma_of_gpu.clear();
    picture.rdma_of_gpu.push_back(std::move(choice));
  }
}

std::vector<std::vector<int>> tree_parents(const TopologyPicture& picture) {
  std::vector<std::vector<int>> parents(2 * picture.layout.rings.size());
  for (size_t channel = 0; channel < picture.layout.rings.size(); ++channel) {
    for (int rank = 0; rank < picture.layout.ranks(); ++rank) {
      const auto trees = trees_of(picture.layout, rank, int(channel));
      parents[2 * channel].push_back(trees[0].parent);
      parents[2 * channel + 1].push_back(trees[1].parent);
    }
  }
  return parents;
}

Algorithm bulk_algorithm(const TopologyPicture& picture, bool order_matters) {
  return Tuner({Medium::PeerGpus, picture.layout}, {})
      .plan({Collective::AllReduce, order_matters}, kMaxSegmentBytes)
      .algorithm;
}

}  // namespace tutti::cli
