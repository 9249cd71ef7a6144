#include "tuning/slice_profile.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "schedule/algorithms.h"
#include "tuning/choice.h"

namespace tutti {
namespace {

SliceWork operator+(const SliceWork& a, const SliceWork& b) {
  return {a.handled + b.handled, a.carried + b.carried, a.copies + b.copies};
}

class Profiler {
 public:
  Profiler(const Cluster& cluster, Collective kind)
      : cluster_(cluster),
        kind_(kind),
        pattern_(pattern_of(kind)),
        ranks_(cluster.ranks),
        hosts_(cluster.hosts),
        locals_(cluster.ranks_per_host),
        remotes_(cluster.ranks - cluster.fewest_ranks_per_host) {}

  SliceProfile of(Algorithm algorithm) const {
    switch (algorithm) {
      case Algorithm::OneShot:
        return one_shot();
      case Algorithm::Direct:
        return direct();
      case Algorithm::Ring:
        return has_root() ? chain() : ring();
      case Algorithm::Tree:
        return tree();
      case Algorithm::Hierarchical:
        return locals_ == 1 ? direct() : hierarchical();
      case Algorithm::Butterfly:
        return butterfly(
            algorithms::butterfly_shape(cluster_.hosts, cluster_.fewest_ranks_per_host));
    }
    return {};
  }

 private:
  bool has_root() const { return pattern_.root_gives || pattern_.root_gets; }
  bool has_segment_per_rank() const { return pattern_.scatters || pattern_.gathers; }
  double stages() const { return kind_ == Collective::AllReduce ? 2 : 1; }
  double if_local(double amount) const { return locals_ > 1 ? amount : 0; }

  // All ranks of a host work alike, and all of the work lies on the longest path.
  SliceProfile in_step(double parts, double hops, double local_hops, SliceWork work) const {
    // They write to all of their host's ranks, over slow links too.
    if (cluster_.wiring != Wiring::Full) work.copies *= 2;
    return {parts, hops, local_hops, work, work, locals_};
  }

  // Every pair of ranks trades a message. Plain data from the network needs no copy.
  SliceWork all_pairs(bool combines) const {
    return {2 * remotes_, locals_ * (ranks_ - locals_),
            (combines ? ranks_ : locals_) + locals_ - 1};
  }

  SliceProfile exchange() const {
    if (!has_root()) return in_step(1, 1, 0, all_pairs(pattern_.reduces));
    SliceProfile profile =
        in_step(1, 1, 0, {remotes_, remotes_, pattern_.reduces ? ranks_ : locals_});
    profile.gateways = 1;
    profile.copies_elsewhere = profile.busiest.copies;  // The root is the same on every channel.
    profile.flows = true;
    profile.sent_by_mean_host = remotes_ / hosts_;
    return profile;
  }

  SliceProfile one_shot() const {
    if (kind_ == Collective::AllReduce) return butterfly({1, cluster_.hosts, 1});
    if (locals_ == 1 || (has_segment_per_rank() && has_root()) || kind_ == Collective::AlltoAll) {
      return exchange();
    }
    if (!has_root()) return hierarchical();
    const SliceWork work{hosts_ - 1, hosts_ - 1, pattern_.reduces ? locals_ + hosts_ : 2};
    return {1, 1, 1, work, work, 1, work.copies, true, (hosts_ - 1) / hosts_};
  }

  SliceProfile direct() const {
    if (kind_ == Collective::AllReduce) {
      return in_step(ranks_, 2, 0, all_pairs(true) + all_pairs(false));
    }
    if (has_segment_per_rank() || ranks_ == 2) return exchange();
    SliceProfile profile = in_step(ranks_ - 1, 2, 0, all_pairs(pattern_.reduces));
    profile.path = profile.path + SliceWork{remotes_, remotes_, ranks_ - 1};
    return profile;
  }

  // Each share goes round the ring once per stage.
  SliceProfile ring() const {
    const double steps = stages() * (ranks_ - 1);
    const double crossings = std::ceil(steps * hosts_ / ranks_);
    const double copies = (ranks_ - 1) * (pattern_.reduces ? 2 : 0) +
                          (kind_ == Collective::ReduceScatter ? 0 : if_local(2 * (ranks_ - 1)));
    const bool enters_and_leaves = cluster_.fewest_ranks_per_host == 1;
    return {has_segment_per_rank() ? 1 : ranks_,
            crossings,
            steps - crossings,
            {2 * crossings, crossings, copies},
            {enters_and_leaves ? 2 * steps : steps, steps, copies},
            1,
            copies};
  }

  SliceProfile chain() const {
    const double copies = pattern_.reduces || locals_ > 1 ? 2 : 1;
    const bool passes_on = cluster_.fewest_ranks_per_host == 1 && hosts_ > 2;
    return {1,
            hosts_ - 1,
            ranks_ - hosts_,
            {2 * (hosts_ - 1), hosts_ - 1, copies * (ranks_ - 1)},
            {passes_on ? 2.0 : 1.0, 1, copies},
            1,
            copies,
            true,
            (hosts_ - 1) / hosts_};
  }

  SliceProfile tree() const {
    const auto depth = [](double nodes) { return double(std::bit_width(unsigned(nodes))) - 1; };
    const bool root_leaves_its_host = has_root() && locals_ == 1;
    const double hops = stages() * depth(hosts_ - (root_leaves_its_host ? 1 : 0)) + has_root();
    const double local_hops =
        stages() * (cluster_.wiring == Wiring::Full ? depth(locals_) : locals_ - 1);
    const double children = hosts_ > 2 ? 2 : 1;
    // A root's host sends the whole message, and then takes its part in the trees too.
    const double with_root = root_leaves_its_host ? 2 : 2 * children;
    // Without a root, a host has up to three neighbours in one tree, and one in the other.
    const double carried = has_root() ? with_root : std::min(hosts_, 4.0);
    const double copies = stages() * (pattern_.reduces ? 4 : 2) + if_local(2);
    return {2,
            hops,
            local_hops,
            {hops * (children + 1), hops * children, (hops + local_hops) * 3},
            {2 * carried, carried, copies},
            std::min(locals_, 2.0),
            copies,
            has_root(),
            2 * stages() * (hosts_ - 1) / hosts_};
  }

  SliceProfile hierarchical() const {
    const double served = (hosts_ - 1) * std::ceil(locals_ / cluster_.fewest_ranks_per_host);
    const double as_owners = locals_ * (hosts_ - 1);
    const SliceWork stage{served + hosts_ - 1, std::max(remotes_, as_owners), 1.5 * ranks_};
    if (has_segment_per_rank()) return in_step(1, 1, hosts_, stage);
    if (kind_ == Collective::Reduce) {
      SliceProfile profile =
          in_step(ranks_, 2, hosts_, stage + SliceWork{remotes_, ranks_ - locals_, locals_});
      profile.sent_by_mean_host = stage.carried + remotes_ / hosts_;
      return profile;
    }
    if (kind_ == Collective::Broadcast) {
      SliceProfile profile =
          in_step(remotes_, hosts_ > 2 ? 2 : 1, hosts_, {stage.handled, remotes_, 2 * remotes_});
      profile.path = profile.path + SliceWork{0, hosts_ > 2 ? remotes_ : 0, remotes_};
      profile.flows = hosts_ == 2;
      return profile;
    }
    return in_step(ranks_, 2, 2 * hosts_,
                   {2 * stage.handled, ranks_ - locals_ + as_owners, 2 * stage.copies});
  }

  SliceProfile butterfly(algorithms::ButterflyShape shape) const {
    const double rounds = shape.rounds;
    const double among_spokes = shape.spokes > 1 ? 2 * shape.spokes : 0;
    SliceWork work{0, 0, if_local(locals_ + 1)};
    for (double hosts = hosts_; hosts > 1; hosts = std::ceil(hosts / shape.radix)) {
      const double groups = std::min<double>(shape.radix, hosts);
      const double bundle = std::ceil(groups / shape.spokes);
      const double partners = shape.spokes == 1 ? bundle - 1 : bundle;
      work = work + SliceWork{2 * partners, groups - 1, bundle + 1 + among_spokes};
    }
    const double local_hops = shape.spokes > 1 ? rounds + 1 : if_local(2);
    // Another rank hands in its input first, and fetches the result last.
    const SliceWork path = work + SliceWork{0, 0, if_local(2)};
    return {1, rounds, local_hops, path, work, double(shape.spokes), 1.0 + shape.spokes};
  }

  const Cluster& cluster_;
  Collective kind_;
  Pattern pattern_;
  double ranks_;
  double hosts_;
  double locals_;   // On the fullest host.
  double remotes_;  // As the emptiest host sees it.
};

}  // namespace

SliceProfile profile_of(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes) noexcept {
  SliceProfile profile = Profiler(cluster, kind).of(algorithm);
  const bool has_owners = algorithm == Algorithm::Direct || algorithm == Algorithm::Hierarchical;
  // An empty part sends nothing. But in a large job, a small call must not win by that and leave
  // one owner with a connection to every rank or host.
  constexpr double kMostHandledByLoneOwner = 64;
  if (has_owners && profile.busiest.handled > kMostHandledByLoneOwner) return profile;
  const size_t bytes = std::max<size_t>(segment_bytes, 1);
  const size_t stride = round_up(part_of(bytes, size_t(profile.parts), 0).bytes, kChunkUnit);
  const double filled = double(divide_up(bytes, stride)) / profile.parts;
  profile.sent_by_mean_host *= filled;
  // Half of an owner's messages are about its own part.
  if (has_owners) {
    profile.path.handled *= (1 + filled) / 2;
    profile.busiest.handled *= (1 + filled) / 2;
  }
  return profile;
}

}  // namespace tutti
