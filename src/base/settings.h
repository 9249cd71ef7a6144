// The settings in force for one communicator, read once when it is created.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace tutti {

enum class DeviceChoice { Auto, Host, Gpu };
enum class GpuWait { Auto, Kernel, Stream };
enum class CpuIsa { Auto, Avx512, Avx2, Portable };
enum class CrossNic { Never, Freely, Rarely };
enum class SocketFamily { Any, Ipv4, Ipv6 };
// How far apart two devices may be, in NCCL's names, the nearest first.
enum class PathLevel { Loc, Nvl, Nvb, C2c, Pix, Pxb, P2c, Pxn, Phb, Sys };

struct Settings {
  DeviceChoice device = DeviceChoice::Auto;  // TUTTI_DEVICE
  double timeout_seconds = 0;                // TUTTI_TIMEOUT; 0 is off
  double stall_seconds = 10;                 // TUTTI_STALL_REPORT; 0 is off
  double unreachable_seconds = 10;           // TUTTI_UNREACHABLE_AFTER; 0 is off
  std::optional<double> fault_grace;         // TUTTI_FAULT_GRACE, in seconds
  bool deterministic = true;                 // TUTTI_DETERMINISTIC
  GpuWait gpu_wait = GpuWait::Auto;          // TUTTI_GPU_WAIT
  CpuIsa cpu_isa = CpuIsa::Auto;             // TUTTI_CPU_ISA
  bool windows = true;                       // NCCL_WIN_ENABLE
  bool single_copy = true;                   // TUTTI_SINGLE_COPY
  std::optional<size_t> one_shot_bytes;      // TUTTI_ONE_SHOT_BYTES
  std::string dump_folder;                   // TUTTI_DUMP_DIR
  std::string tuning_file;                   // TUTTI_TUNING_FILE
  std::string secret;                        // TUTTI_SECRET
  bool encrypt = false;                      // TUTTI_ENCRYPT

  std::string socket_ifname;                       // NCCL_SOCKET_IFNAME
  SocketFamily socket_family = SocketFamily::Any;  // NCCL_SOCKET_FAMILY
  std::string comm_id;                             // NCCL_COMM_ID
  std::string host_id;                             // NCCL_HOSTID
  bool p2p_disable = false;                        // NCCL_P2P_DISABLE
  bool shm_disable = false;                        // NCCL_SHM_DISABLE
  std::optional<int> socket_threads;               // NCCL_SOCKET_NTHREADS
  std::string net;                                 // NCCL_NET
  std::string net_plugin;                          // NCCL_NET_PLUGIN
  PathLevel gdr_level = PathLevel::P2c;            // NCCL_NET_GDR_LEVEL
  bool gdr_over_c2c = true;                        // NCCL_NET_GDR_C2C
  bool force_flush = false;                        // NCCL_NET_FORCE_FLUSH
  CrossNic cross_nic = CrossNic::Rarely;           // NCCL_CROSS_NIC
  bool ib_disable = false;                         // NCCL_IB_DISABLE
  std::optional<int> traffic_class;                // From ncclConfig_t
  std::string algorithms;                          // NCCL_ALGO
  std::string protocols;                           // NCCL_PROTO
  std::string tuner_plugin;                        // NCCL_TUNER_PLUGIN
  std::string profiler_plugin;                     // NCCL_PROFILER_PLUGIN
  bool nvtx_disable = false;                       // NCCL_NVTX_DISABLE
  std::string topology_file;                       // NCCL_TOPO_FILE
  std::optional<PathLevel> p2p_level;              // NCCL_P2P_LEVEL
  std::optional<size_t> buffer_bytes;              // NCCL_BUFFSIZE
  std::optional<bool> blocking;                    // NCCL_COMM_BLOCKING
  std::optional<int> min_ctas;                     // NCCL_MIN_CTAS
  std::optional<int> max_ctas;                     // NCCL_MAX_CTAS
  bool graph_mixing = true;                        // NCCL_GRAPH_MIXING_SUPPORT
  bool graph_register = true;                      // NCCL_GRAPH_REGISTER

  std::string ibverbs_library;                          // NCCL_IBVERBS_LIB
  std::string ib_hca;                                   // NCCL_IB_HCA
  bool ib_merge_nics = true;                            // NCCL_IB_MERGE_NICS
  std::optional<int> ib_gid_index;                      // NCCL_IB_GID_INDEX
  int ib_routable_gid_index = 1;                        // NCCL_IB_ROUTABLE_FLID_GID_INDEX
  SocketFamily ib_address_family = SocketFamily::Ipv4;  // NCCL_IB_ADDR_FAMILY
  std::string ib_address_range;                         // NCCL_IB_ADDR_RANGE
  int ib_roce_version = 2;                              // NCCL_IB_ROCE_VERSION_NUM
  std::optional<int> ib_traffic_class;                  // NCCL_IB_TC
  std::optional<int> ib_service_level;                  // NCCL_IB_SL
  int ib_timeout = 20;                                  // NCCL_IB_TIMEOUT
  int ib_retries = 7;                                   // NCCL_IB_RETRY_CNT
  int ib_pkey_index = 0;                                // NCCL_IB_PKEY
  int ib_queue_pairs = 1;                               // NCCL_IB_QPS_PER_CONNECTION
  bool ib_split_data = false;                           // NCCL_IB_SPLIT_DATA_ON_QPS
  std::optional<bool> ib_adaptive_routing;              // NCCL_IB_ADAPTIVE_ROUTING
  size_t ib_adaptive_bytes = 8192;                      // NCCL_IB_AR_THRESHOLD
  bool ib_relaxed_ordering = true;                      // NCCL_IB_PCI_RELAXED_ORDERING
  bool dma_buffers = true;                              // NCCL_DMABUF_ENABLE
};

// Reads every setting, and puts the logging ones into effect. A bad value warns once and keeps its
// default.
Settings read_settings();

// For saying something about a setting once per process.
bool is_first_mention(const std::string& message);

}  // namespace tutti
