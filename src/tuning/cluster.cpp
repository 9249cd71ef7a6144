#include "tuning/cluster.h"

namespace tutti {
namespace {

// Flags in the data save one cache miss, and pay only for a line or two. A chunk that has just
// arrived is in the cache, and so is copied faster than a whole call on one host is.
MediumCosts on_cpu(MediumCosts costs) {
  costs.protocols = {{{0.8, 0.4}, {0.8, 1.2}, {1, 2.5}}};
  costs.lone_speedup = 3;
  costs.cache_bytes = 512 << 10;
  costs.socket_bandwidth = 8e9;
  costs.incast_loss = 0.05;
  costs.context_switch = 3e-6;
  costs.overlap_loss = 0.25;
  return costs;
}

// Flags in the data save a fence and a trip, and take a half or a sixteenth of the link. Across
// hosts, a message passes from the kernel to a proxy thread at one end, and back at the other.
MediumCosts on_gpu(MediumCosts costs, double handover = 4e-6) {
  costs.protocols = {{{1.2, 0.25}, {1.2, 15.0 / 16}, {2.4, 1}}};
  costs.link_share = 0.5;
  costs.handover = handover;
  costs.channel_bandwidth = 60e9;
  costs.overlap_loss = 0.1;
  return costs;
}

}  // namespace

// A one-shot bandwidth counts data only: on a GPU, flags take up half of what is written.
MediumCosts costs_of(Medium medium) noexcept {
  switch (medium) {
    case Medium::CpuMemory:
      return on_cpu({0.1e-6, {0.25e-6, 0.03e-6, 5e9}, {0.6e-6, 0.03e-6, 6e9}, false});
    case Medium::OneGpu:  // Fitted to an H200.
      return on_gpu({2.3e-6, {0, 0.2e-6, 1.25e12}, {0.8e-6, 0.2e-6, 3.6e12}, true});
    case Medium::TimeSlicedGpu:  // A context switch takes 150 us, and a step of the proxy's
                                 // several.
      return on_gpu({30e-6, {0, 150e-6, 3e12}, {150e-6, 0.2e-6, 3e12}, true}, 400e-6);
    case Medium::PeerGpus:  // Unmeasured: 80% of fourth-generation NVLink's 450 GB/s.
      return on_gpu({3e-6, {1.5e-6, 0.05e-6, 180e9}, {1.5e-6, 0.05e-6, 360e9}, false});
    case Medium::StagedGpus:  // Unmeasured: 80% of PCIe 4.0 x16's 31.5 GB/s.
      return on_gpu({3e-6, {4e-6, 0.1e-6, 10e9}, {4e-6, 0.1e-6, 25e9}, false});
  }
  return {};
}

Cluster describe_cluster(Medium medium, const Layout& layout) {
  const JobShape shape = shape_of(layout);
  return {.medium = medium,
          .ranks = shape.ranks,
          .hosts = shape.hosts,
          .ranks_per_host = shape.ranks_per_host,
          .fewest_ranks_per_host = shape.fewest_ranks_per_host,
          .nics = layout.nics,
          .wiring = layout.wiring};
}

}  // namespace tutti
