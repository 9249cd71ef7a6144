// Double binary tree: two trees carry half of the message each, and a rank has children in at most
// one of them. Each is a binary tree within every host, whose tops form a binary tree of hosts.
// Where not all ranks of a host reach each other well, the two follow its ring from either end.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "schedule/algorithms.h"

namespace tutti::algorithms {
namespace {

constexpr int kTreeCount = 2;

// A binary tree over items 0 to size - 1. Its nodes are numbered from 1 in order, which makes the
// odd ones leaves. The second tree shifts the items by one, so that the others are leaves.
class BinaryTree {
 public:
  BinaryTree(size_t size, int which) : size_(int(size)), shift_(which) {}

  int top() const { return item_at(int(std::bit_floor(unsigned(size_)))); }

  int parent(int item) const {
    int node = node_of(item);
    do {
      const int span = node & -node;
      node = (node - span) | (2 * span);
    } while (node > size_);
    return item_at(node);
  }

  std::vector<int> children(int item) const {
    const int node = node_of(item);
    int reach = (node & -node) / 2;
    if (reach == 0) return {};
    const int left = item_at(node - reach);
    while (node + reach > size_) reach /= 2;
    if (reach == 0) return {left};
    return {left, item_at(node + reach)};
  }

  // The sum of weight(i) over the item and all items below it.
  int total_below(int item, auto&& weight) const {
    const int node = node_of(item);
    const int span = node & -node;
    int total = 0;
    for (int below = node - span + 1; below <= std::min(node + span - 1, size_); ++below) {
      total += weight(item_at(below));
    }
    return total;
  }

 private:
  int node_of(int item) const { return (item + size_ - shift_) % size_ + 1; }
  int item_at(int node) const { return (node - 1 + shift_) % size_; }

  int size_;
  int shift_;
};

// One rank's neighbours in the tree that carries `part`.
struct TreeNode {
  int part = 0;
  std::optional<Operand> parent;
  std::vector<Operand> children;
};

// A binary tree or a chain over the ranks of one host.
class LocalTree {
 public:
  LocalTree(const std::vector<int>& members, int which, bool is_chain)
      : members_(members),
        tree_(members.size(), which),
        is_chain_(is_chain),
        downwards_(which == 0 ? 1 : -1) {}

  Operand top() const { return peer(members_[top_index()]); }

  void link(int index, TreeNode& node) const {
    if (index != top_index()) {
      node.parent = peer(members_[is_chain_ ? index - downwards_ : tree_.parent(index)]);
    }
    for (const int child : is_chain_ ? std::vector{index + downwards_} : tree_.children(index)) {
      if (child < 0 || child >= int(members_.size())) continue;
      node.children.push_back(holding(ranks_from(child), peer(members_[child])));
    }
  }

 private:
  // This one and all below it.
  int ranks_from(int index) const {
    if (!is_chain_) return tree_.total_below(index, [](int) { return 1; });
    return downwards_ > 0 ? int(members_.size()) - index : index + 1;
  }

  int top_index() const {
    if (!is_chain_) return tree_.top();
    return downwards_ > 0 ? 0 : int(members_.size()) - 1;
  }

  const std::vector<int>& members_;
  BinaryTree tree_;
  bool is_chain_;
  int downwards_;
};

TreeNode node_in_tree(const Request& request, const Hosts& hosts, int part) {
  const auto within = [&](int host) {
    return LocalTree(hosts[host], part, request.layout.wiring != Wiring::Full);
  };
  const BinaryTree across(hosts.size(), part);
  const bool has_root = request.kind != Collective::AllReduce;
  const auto top_of = [&](int host) {
    const int ranks = across.total_below(host, [&](int below) { return int(hosts[below].size()); });
    return holding(ranks, within(host).top());
  };
  if (has_root && request.rank == request.root) return {part, {}, {top_of(across.top())}};

  const Seat seat = seat_of(hosts, request.rank);
  TreeNode node{part, {}, {}};
  within(seat.host).link(seat.index, node);
  if (node.parent) return node;
  for (const int host : across.children(seat.host)) node.children.push_back(top_of(host));
  if (seat.host != across.top()) {
    node.parent = within(across.parent(seat.host)).top();
  } else if (has_root) {
    node.parent = peer(request.root);
  }
  return node;
}

// A root stands above two trees of the other ranks.
std::array<TreeNode, kTreeCount> nodes_of(const Request& request) {
  Hosts hosts = hosts_along_ring(request.layout, request.channel);
  if (request.kind != Collective::AllReduce) {
    const Seat seat = seat_of(hosts, request.root);
    std::erase(hosts[seat.host], request.root);
    if (hosts[seat.host].empty()) hosts.erase(hosts.begin() + seat.host);
  }
  return {node_in_tree(request, hosts, 0), node_in_tree(request, hosts, 1)};
}

Step reduce_up(const TreeNode& node) {
  Step step{node.part, node.children, {node.parent.value_or(output())}, !node.parent};
  step.sources.push_back(input());
  return step;
}

Step broadcast_down(const TreeNode& node) {
  Step step{node.part, {node.parent.value_or(input())}, node.children};
  step.targets.push_back(output());
  return step;
}

Schedule tree(const Request& request) {
  const std::array<TreeNode, kTreeCount> nodes = nodes_of(request);
  Schedule schedule{kTreeCount, {}};
  // A rank does its leaf's work first going up and last going down, so that neither tree waits for
  // the other.
  const auto each_node = [&](bool leaves, auto&& visit) {
    for (const TreeNode& node : nodes) {
      if (node.children.empty() == leaves) visit(node);
    }
  };
  const auto go_up = [&](const TreeNode& node) {
    Step step = reduce_up(node);
    if (step.completes && request.kind == Collective::AllReduce) {
      step.targets.insert(step.targets.begin(), node.children.begin(), node.children.end());
    }
    add_phase(schedule, std::move(step));
  };
  const auto go_down = [&](const TreeNode& node) {
    if (node.parent || request.kind == Collective::Broadcast) {
      add_phase(schedule, broadcast_down(node));
    }
  };
  if (request.kind != Collective::Broadcast) {
    each_node(true, go_up);
    each_node(false, go_up);
  }
  if (request.kind != Collective::Reduce) {
    each_node(false, go_down);
    each_node(true, go_down);
  }
  return schedule;
}

SliceProfile tree_profile(const Workload& load) {
  const auto depth = [](double nodes) { return double(std::bit_width(unsigned(nodes))) - 1; };
  const double stages = load.stages();
  const bool has_root = load.has_root();
  const bool root_leaves_its_host = has_root && load.locals == 1;
  const double hops = stages * depth(load.hosts - (root_leaves_its_host ? 1 : 0)) + has_root;
  const double local_hops =
      stages * (load.shape.wiring == Wiring::Full ? depth(load.locals) : load.locals - 1);
  const double children = load.hosts > 2 ? 2 : 1;
  // A root's host sends the whole message, and then takes its part in the trees too.
  const double with_root = root_leaves_its_host ? 2 : 2 * children;
  // Without a root, a host has up to three neighbours in one tree, and one in the other.
  const double carried = has_root ? with_root : std::min(load.hosts, 4.0);
  const double copies = stages * (load.pattern.reduces ? 4 : 2) + load.if_local(2);
  return {kTreeCount,
          hops,
          local_hops,
          {hops * (children + 1), hops * children, (hops + local_hops) * 3},
          {2 * carried, carried, copies},
          std::min(load.locals, 2.0),
          copies,
          has_root,
          2 * stages * (load.hosts - 1) / load.hosts};
}

}  // namespace

const Definition kTree{
    .collectives = set_of(Collective::AllReduce, Collective::Broadcast, Collective::Reduce),
    .traits = {.has_few_hops = true, .follows_rings = true},
    .schedule = tree,
    .keeps_order = never,
    // A parent in both trees, and two children in one.
    .most_remote_peers = [](Collective, const Hosts&) { return 4; },
    .profile = tree_profile,
};

}  // namespace tutti::algorithms

std::array<tutti::TreeLinks, 2> tutti::trees_of(const Layout& layout, int rank, int channel) {
  std::array<TreeLinks, 2> trees{};
  for (const auto& node : algorithms::nodes_of({Collective::AllReduce, layout, rank, 0, channel})) {
    TreeLinks& links = trees[node.part];
    links.parent = node.parent ? node.parent->index : -1;
    for (const Operand& child : node.children) links.children.push_back(child.index);
  }
  return trees;
}
