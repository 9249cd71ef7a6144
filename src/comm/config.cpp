#include "comm/config.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace tutti::comm {
namespace {

constexpr int kUnset = NCCL_CONFIG_UNDEF_INT;
constexpr unsigned kSimInfoMagic = 0x74685283;

struct ConfigField {
  int ncclConfig_t::*member;
  const char* name;
  unsigned since;
  int least;
  int most;
};

// Size alone does not say which fields a caller has: some took the place of an older struct's tail
// padding. The fields after these select features that Tutti lacks, so any value will do.
constexpr ConfigField kConfigFields[] = {
    {&ncclConfig_t::blocking, "blocking", NCCL_VERSION(2, 14, 0), 0, 1},
    {&ncclConfig_t::cgaClusterSize, "cgaClusterSize", NCCL_VERSION(2, 17, 0), 0, INT_MAX},
    {&ncclConfig_t::minCTAs, "minCTAs", NCCL_VERSION(2, 17, 0), 1, INT_MAX},
    {&ncclConfig_t::maxCTAs, "maxCTAs", NCCL_VERSION(2, 17, 0), 1, INT_MAX},
    {&ncclConfig_t::splitShare, "splitShare", NCCL_VERSION(2, 18, 0), 0, 1},
    {&ncclConfig_t::collnetEnable, "collnetEnable", NCCL_VERSION(2, 27, 0), 0, 1},
    {&ncclConfig_t::CTAPolicy, "CTAPolicy", NCCL_VERSION(2, 27, 0), 0, 3},
    {&ncclConfig_t::shrinkShare, "shrinkShare", NCCL_VERSION(2, 27, 0), 0, 1},
    {&ncclConfig_t::nvlsCTAs, "nvlsCTAs", NCCL_VERSION(2, 27, 0), 1, INT_MAX},
    {&ncclConfig_t::nChannelsPerNetPeer, "nChannelsPerNetPeer", NCCL_VERSION(2, 28, 0), 1, INT_MAX},
    {&ncclConfig_t::nvlinkCentricSched, "nvlinkCentricSched", NCCL_VERSION(2, 28, 0), 0, 1},
    {&ncclConfig_t::graphUsageMode, "graphUsageMode", NCCL_VERSION(2, 29, 0), 0, 2},
    {&ncclConfig_t::numRmaCtx, "numRmaCtx", NCCL_VERSION(2, 29, 0), 0, INT_MAX},
    {&ncclConfig_t::maxP2pPeers, "maxP2pPeers", NCCL_VERSION(2, 30, 0), 1, INT_MAX},
    {&ncclConfig_t::graphStreamOrdering, "graphStreamOrdering", NCCL_VERSION(2, 30, 5), 0, 1},
};

// Lays as much as the caller has over the defaults.
template <typename Struct>
Struct overlay(Struct defaults, const void* given, const char* initializer) {
  const unsigned magic = defaults.magic;
  defaults.magic = 0;
  size_t size = 0;
  std::memcpy(&size, given, sizeof(size));
  std::memcpy(&defaults, given, std::min(size, sizeof(Struct)));
  if (defaults.magic != magic) {
    fail(ncclInvalidArgument, "the struct is not initialized; start it from {}", initializer);
  }
  return defaults;
}

void check_field(const char* name, int value, int least, int most) {
  if (value == kUnset || (value >= least && value <= most)) return;
  if (most == INT_MAX) {
    fail(ncclInvalidArgument, "config.{} is {}; give {} or more, or leave it unset", name, value,
         least);
  }
  fail(ncclInvalidArgument, "config.{} is {}; give {} to {}, or leave it unset", name, value, least,
       most);
}

void check_cta_order(int min_ctas, int max_ctas) {
  if (max_ctas != kUnset && min_ctas > max_ctas) {
    fail(ncclInvalidArgument, "config.minCTAs is {}, above config.maxCTAs of {}", min_ctas,
         max_ctas);
  }
}

}  // namespace

Config read_config(const ncclConfig_t* config) {
  if (config == nullptr) return {};
  auto full = overlay<ncclConfig_t>(NCCL_CONFIG_INITIALIZER, config, "NCCL_CONFIG_INITIALIZER");
  for (const ConfigField& field : kConfigFields) {
    if (full.version < field.since) full.*field.member = kUnset;
    check_field(field.name, full.*field.member, field.least, field.most);
  }
  check_cta_order(full.minCTAs, full.maxCTAs);

  Config result;
  if (full.blocking != kUnset) result.blocking = full.blocking == 1;
  if (full.minCTAs != kUnset) result.min_ctas = full.minCTAs;
  if (full.maxCTAs != kUnset) result.max_ctas = full.maxCTAs;
  if (full.version >= NCCL_VERSION(2, 27, 0) && full.commName != nullptr) {
    result.name.assign(full.commName, strnlen(full.commName, kMaxNameLength));
  }
  if (full.version >= NCCL_VERSION(2, 17, 0) && full.netName != nullptr) {
    result.net_name.assign(full.netName, strnlen(full.netName, kMaxNameLength));
  }
  if (full.version >= NCCL_VERSION(2, 25, 0) && full.trafficClass != kUnset) {
    result.traffic_class = full.trafficClass;
  }
  if (full.numRmaCtx != kUnset) result.signal_contexts = full.numRmaCtx;
  if (full.version >= NCCL_VERSION(2, 31, 0) && full.numRmaSig > 0)
    result.signals_per_context = full.numRmaSig;
  return result;
}

void* read_collective_config(const ncclCollConfig_t& config) {
  const auto full = overlay<ncclCollConfig_t>(NCCL_COLLCONFIG_INITIALIZER, &config,
                                              "NCCL_COLLCONFIG_INITIALIZER");
  check_field("minCTAs", full.minCTAs, 1, INT_MAX);
  check_field("maxCTAs", full.maxCTAs, 1, INT_MAX);
  check_field("nvlsCTAs", full.nvlsCTAs, 1, INT_MAX);
  check_field("cgaClusterSize", full.cgaClusterSize, 0, INT_MAX);
  check_field("forceAlgSelection", full.forceAlgSelection, 0, 1);
  check_field("CTAPolicy", full.CTAPolicy, 0, 3);
  check_cta_order(full.minCTAs, full.maxCTAs);
  return full.launchCompletionEvent;
}

void check_sim_info(const ncclSimInfo_t* info) {
  if (info == nullptr) fail(ncclInvalidArgument, "simInfo is NULL");
  if (info->size < offsetof(ncclSimInfo_t, estimatedTime) + sizeof(float) ||
      info->magic != kSimInfoMagic) {
    fail(ncclInvalidArgument,
         "simInfo is not initialized; start it from NCCL_SIM_INFO_INITIALIZER");
  }
}

}  // namespace tutti::comm
