#include "model/model_command.h"

#include <algorithm>
#include <array>
#include <optional>

#include "common/units.h"
#include "model/prediction.h"

namespace tutti::cli {
namespace {

constexpr int kMostModelledRanks = 10'000'000;
constexpr int kUsualRanksPerHost = 8;

double parse_bandwidth(std::string_view text) {
  const double rate = parse_rate(text);
  if (rate < 1) refuse("a link must carry at least one byte per second");
  return rate;
}

Medium parse_medium(std::string_view text) {
  constexpr std::array kMedia{Medium::PeerGpus, Medium::StagedGpus, Medium::CpuMemory};
  return kMedia[parse_choice(text, {"nvlink", "pcie", "cpu"})];
}

std::vector<uint64_t> parse_sizes(std::string_view text) {
  std::vector<uint64_t> sizes;
  for (const std::string& item : split_list(text)) sizes.push_back(parse_size(item));
  if (sizes.empty()) refuse("give at least one size");
  return sizes;
}

class ModelCommand : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Predict each algorithm's time on a cluster that you describe";
    usage.notes =
        "The times come from the cost model with which the library picks an algorithm. Nothing is\n"
        "run or measured. Sizes count as in nccl-tests, and bandwidths are for one direction.";
    usage.examples = {
        "tutti model --hosts 16 --network-bandwidth 3200Gb/s --network-latency 5us",
        "tutti model --ranks 256 --ranks-per-host 4 --medium pcie --bytes 1M,25M,1G --json"};
    const auto count = integer_in(1, kMostModelledRanks);
    usage.option("--hosts", "N", "Hosts in the job", hosts_, count);
    usage.option("--ranks", "N", "Ranks in the job", ranks_, count);
    usage.option("--ranks-per-host", "N", "Ranks on the fullest host (8)", ranks_per_host_, count);
    usage.option("--collective", "NAME", "What to predict (all_reduce)", scenario_.benchmark,
                 parse_benchmark);
    usage.option("--bytes", "SIZES", "Sizes, with commas between (1K to 1G)", scenario_.sizes,
                 parse_sizes);
    usage.option("--medium", "NAME", "Within a host: nvlink (the default), pcie or cpu", medium_,
                 parse_medium);
    usage.option("--local-bandwidth", "RATE", "Of one rank within a host (the medium's)",
                 local_bandwidth_, parse_bandwidth);
    usage.option("--local-latency", "TIME", "Of one hop within a host (the medium's)",
                 local_latency_, parse_time);
    usage.option("--network-bandwidth", "RATE", "Of all of one host's NICs together (3GB/s)",
                 network_.bandwidth, parse_bandwidth);
    usage.option("--network-latency", "TIME", "Of one hop between hosts (25us)", network_.latency,
                 parse_time);
    usage.option("--network-gap", "TIME",
                 "What a message costs its sender (a fifth of the latency)", network_gap_,
                 parse_time);
  }

  Exit run(Format format) override {
    scenario_.cluster = described_cluster();
    if (scenario_.sizes.empty()) {
      for (uint64_t size = 1 << 10; size <= 1 << 30; size *= 4) scenario_.sizes.push_back(size);
    }
    if (format == Format::Json) {
      print_json(prediction_json(scenario_));
    } else {
      fmt::print("{}", prediction_text(scenario_));
    }
    return Exit::Clean;
  }

 private:
  // Any two of the three counts give the third.
  void set_counts(Cluster& cluster) const {
    if (!hosts_ && !ranks_) refuse("describe the cluster with --hosts or --ranks");
    const size_t per_host = ranks_per_host_.value_or(
        hosts_ && ranks_ ? int(divide_up(*ranks_, *hosts_)) : kUsualRanksPerHost);
    const size_t ranks = ranks_ ? *ranks_ : *hosts_ * per_host;
    const size_t hosts = hosts_ ? *hosts_ : divide_up(ranks, per_host);
    if (ranks > kMostModelledRanks) {
      refuse("that makes {} ranks; the model takes at most {}", ranks, kMostModelledRanks);
    }
    if (ranks < hosts || ranks > hosts * per_host) {
      refuse("{} ranks do not fit {} hosts with 1 to {} ranks each", ranks, hosts, per_host);
    }
    cluster.ranks = int(ranks);
    cluster.hosts = int(hosts);
    cluster.ranks_per_host = int(std::min(per_host, ranks - hosts + 1));
    const size_t on_full_hosts = (hosts - 1) * per_host;
    cluster.fewest_ranks_per_host =
        ranks > on_full_hosts ? int(ranks - on_full_hosts) : int(ranks / hosts);
  }

  Cluster described_cluster() const {
    Cluster cluster{.medium = medium_, .network = network_};
    set_counts(cluster);
    LinkCosts& local = cluster.local.bulk;
    local.bandwidth = local_bandwidth_.value_or(local.bandwidth);
    local.latency = local_latency_.value_or(local.latency);
    cluster.network.gap =
        network_gap_.value_or(network_.latency * kDefaultNetwork.gap / kDefaultNetwork.latency);
    return cluster;
  }

  Scenario scenario_;
  std::optional<int> hosts_;
  std::optional<int> ranks_;
  std::optional<int> ranks_per_host_;
  Medium medium_ = Medium::PeerGpus;
  std::optional<double> local_bandwidth_;
  std::optional<double> local_latency_;
  LinkCosts network_ = kDefaultNetwork;
  std::optional<double> network_gap_;
};

}  // namespace

std::unique_ptr<Command> make_model_command() { return std::make_unique<ModelCommand>(); }

}  // namespace tutti::cli
