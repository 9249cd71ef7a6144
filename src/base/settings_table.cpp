#include "base/settings_table.h"

#include <algorithm>
#include <type_traits>

namespace tutti {
namespace {

template <typename T>
void store_member(T& member, const SettingValue& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    member = value.text;
  } else if constexpr (std::is_floating_point_v<T>) {
    member = value.number;
  } else {
    member = T(int64_t(value.number));
  }
}

template <typename T>
void store_member(std::optional<T>& member, const SettingValue& value) {
  store_member(member.emplace(), value);
}

template <typename T>
std::optional<SettingValue> load_member(const T& member) {
  if constexpr (std::is_same_v<T, std::string>) {
    return member.empty() ? std::nullopt : std::optional(SettingValue{.text = member});
  } else {
    return SettingValue{.number = double(member)};
  }
}

template <typename T>
std::optional<SettingValue> load_member(const std::optional<T>& member) {
  return member ? load_member(*member) : std::nullopt;
}

template <auto kMember>
constexpr SettingField kField = {
    [](Settings& settings, const SettingValue& value) { store_member(settings.*kMember, value); },
    [](const Settings& settings) { return load_member(settings.*kMember); },
    [](Settings& settings) { settings.*kMember = Settings{}.*kMember; }};
constexpr SettingField kNoField;

constexpr SettingForm kFlagForm{SettingForm::Type::Flag};
constexpr SettingForm kTextForm{SettingForm::Type::Text};
constexpr SettingForm kSecretForm{SettingForm::Type::Secret};
constexpr SettingForm kSecondsForm{SettingForm::Type::Seconds, 0, 1'000'000'000};
constexpr SettingForm count_form(uint64_t least, uint64_t most) {
  return {SettingForm::Type::Count, least, most};
}
constexpr SettingForm bytes_form(uint64_t least, uint64_t most) {
  return {SettingForm::Type::Bytes, least, most};
}
constexpr SettingForm one_of(std::string_view choices) {
  return {SettingForm::Type::Choice, 0, 0, choices};
}
constexpr SettingForm list_of(std::string_view choices) {
  return {SettingForm::Type::ChoiceList, 0, 0, choices};
}
constexpr SettingForm kLevelForm = one_of("LOC,NVL,NVB,C2C,PIX,PXB,P2C,PXN,PHB,SYS");

constexpr SettingScope kPerRank = SettingScope::Rank;
constexpr SettingScope kShared = SettingScope::Communicator;
constexpr SettingScope kPerProcess = SettingScope::Process;
constexpr SettingScope kForLoader = SettingScope::Loader;

constexpr SettingRow kSettingRows[] = {
    {"TUTTI_DEVICE", one_of("auto,host,gpu"), kField<&Settings::device>, kPerRank, "auto",
     "Where a communicator's buffers live. auto means gpu on a machine that has one. All ranks "
     "must end up alike."},
    {"TUTTI_TIMEOUT", kSecondsForm, kField<&Settings::timeout_seconds>, kPerRank, "0",
     "How long to wait for other ranks before failing with ncclTimeout. 0 waits without limit."},
    {"TUTTI_STALL_REPORT", kSecondsForm, kField<&Settings::stall_seconds>, kPerRank, "10",
     "How long to wait before warning about the ranks that are absent. 0 never warns."},
    {"TUTTI_UNREACHABLE_AFTER", kSecondsForm, kField<&Settings::unreachable_seconds>, kPerRank,
     "10",
     "How long another host may answer nothing before its ranks count as failed. 0 waits without "
     "limit."},
    {"TUTTI_FAULT_GRACE", kSecondsForm, kField<&Settings::fault_grace>, kPerRank,
     "5, or 300 once a call has returned the fault",
     "How long a failed GPU call holds its stream before its kernel traps, unless the program ends "
     "the communicator first."},
    {"TUTTI_DUMP_DIR", kTextForm, kField<&Settings::dump_folder>, kPerRank, "none",
     "A folder in which ranks write their journals on a stall or a fault, for tutti status."},
    {"TUTTI_DETERMINISTIC", kFlagForm, kField<&Settings::deterministic>, kShared, "1",
     "0 lets floating-point sums use any algorithm, so that their bits may depend on the size and "
     "the run."},
    {"TUTTI_GPU_WAIT", one_of("auto,kernel,stream"), kField<&Settings::gpu_wait>, kShared, "auto",
     "How GPU ranks wait for each other. For tests, kernel makes processes that share one GPU "
     "take the path of ranks with a GPU each."},
    {"TUTTI_CPU_ISA", one_of("auto,avx512,avx2,portable"), kField<&Settings::cpu_isa>, kPerRank,
     "auto", "The widest vector instructions that reductions on the CPU may use."},
    {"TUTTI_SINGLE_COPY", kFlagForm, kField<&Settings::single_copy>, kShared, "1",
     "0 stops ranks from working on each other's buffers in place."},
    {"TUTTI_ONE_SHOT_BYTES", bytes_form(0, 1U << 30), kField<&Settings::one_shot_bytes>, kShared,
     "from the cost model", "The size up to which the one-shot algorithm is used."},
    {"TUTTI_TUNING_FILE", kTextForm, kField<&Settings::tuning_file>, kPerRank, "none",
     "A table from tutti tune, whose measured choices replace the cost model's."},
    {"TUTTI_SECRET", kSecretForm, kField<&Settings::secret>, kPerRank, "the user's key",
     "What a rank must know to join where no unique id is passed around. "
     "The value none lets anyone join. It is never printed."},
    {"TUTTI_ENCRYPT", kFlagForm, kField<&Settings::encrypt>, kShared, "0",
     "1 encrypts and authenticates data between hosts, as ncclSetEncryption does."},

    {"NCCL_SOCKET_IFNAME", kTextForm, kField<&Settings::socket_ifname>, kPerRank, "any that works",
     "Network interfaces, as a comma list of prefixes. A leading ^ excludes them, and a leading = "
     "asks for exact names."},
    {"NCCL_SOCKET_FAMILY", one_of("AF_UNSPEC,AF_INET,AF_INET6"), kField<&Settings::socket_family>,
     kPerRank, "AF_UNSPEC", "Limits sockets to IPv4 (AF_INET) or IPv6 (AF_INET6)."},
    {"NCCL_COMM_ID", kTextForm, kField<&Settings::comm_id>, kPerRank, "none",
     "Where rank 0 listens, as host:port or [v6]:port, so that ranks need not exchange an id."},
    {"NCCL_HOSTID", kTextForm, kField<&Settings::host_id>, kPerRank, "the machine's identity",
     "Ranks with different values behave as if on different hosts."},
    {"NCCL_P2P_DISABLE", kFlagForm, kField<&Settings::p2p_disable>, kShared, "0",
     "1 turns off direct access to other ranks' memory."},
    {"NCCL_WIN_ENABLE", kFlagForm, kField<&Settings::windows>, kShared, "1",
     "0 turns off the device API. A GPU window is then a registered buffer."},
    {"NCCL_SHM_DISABLE", kFlagForm, kField<&Settings::shm_disable>, kShared, "0",
     "1 turns off the shared-memory transport."},
    {"NCCL_NET", kTextForm, kField<&Settings::net>, kPerRank, "a plugin's, else IB, else Socket",
     "The network between hosts: IB, Socket, or the name that a plugin gives itself."},
    {"NCCL_NET_PLUGIN", kTextForm, kField<&Settings::net_plugin>, kPerRank, "libnccl-net.so",
     "The network plugins to try, as a comma list of short names, file names and paths; or none."},
    {"NCCL_NET_GDR_LEVEL", kLevelForm, kField<&Settings::gdr_level>, kPerRank, "P2C",
     "How far a network card may be from a GPU and still use its memory. LOC means never."},
    {"NCCL_NET_GDR_C2C", kFlagForm, kField<&Settings::gdr_over_c2c>, kPerRank, "1",
     "0 makes a card on the CPU count as PHB, not P2C, where C2C joins the GPU to that CPU."},
    {"NCCL_NET_FORCE_FLUSH", kFlagForm, kField<&Settings::force_flush>, kPerRank, "0",
     "1 flushes what a card has written to GPU memory, also on GPUs that do not need it."},
    {"NCCL_CROSS_NIC", one_of("0,1,2"), kField<&Settings::cross_nic>, kPerRank, "2",
     "When a sender takes the card on its receiver's rail: 0 whenever it can use that card, 2 if "
     "it is among its nearest, 1 never."},
    {"NCCL_SOCKET_NTHREADS", count_form(1, 16), kField<&Settings::socket_threads>, kShared,
     "up to 4, by the cores",
     "The threads with which a GPU rank moves large collectives over TCP."},
    {"NCCL_IB_DISABLE", kFlagForm, kField<&Settings::ib_disable>, kPerRank, "0",
     "1 turns off the built-in InfiniBand and RoCE transport. Plugins read it too."},
    {"NCCL_IBVERBS_LIB", kTextForm, kField<&Settings::ibverbs_library>, kPerRank, "libibverbs.so.1",
     "The verbs library, as a file name or a path."},
    {"NCCL_IB_HCA", kTextForm, kField<&Settings::ib_hca>, kPerRank, "every active port",
     "RDMA ports, as a comma list of prefix[:port[:rail]]. A leading ^ excludes them, and a "
     "leading = "
     "asks for exact names."},
    {"NCCL_IB_MERGE_NICS", kFlagForm, kField<&Settings::ib_merge_nics>, kPerRank, "1",
     "0 keeps each connection on one RDMA port at a time."},
    {"NCCL_IB_GID_INDEX", count_form(0, 255), kField<&Settings::ib_gid_index>, kPerRank,
     "by the next three", "The entry of a RoCE port's address table to use."},
    {"NCCL_IB_ADDR_FAMILY", one_of("AF_UNSPEC,AF_INET,AF_INET6"),
     kField<&Settings::ib_address_family>, kPerRank, "AF_INET",
     "The kind of RoCE address to prefer."},
    {"NCCL_IB_ADDR_RANGE", kTextForm, kField<&Settings::ib_address_range>, kPerRank, "any",
     "The subnet in which to look for a RoCE address, such as 10.1.0.0/16."},
    {"NCCL_IB_ROCE_VERSION_NUM", count_form(1, 2), kField<&Settings::ib_roce_version>, kPerRank,
     "2", "The RoCE version to prefer."},
    {"NCCL_IB_ROUTABLE_FLID_GID_INDEX", count_form(0, 255),
     kField<&Settings::ib_routable_gid_index>, kPerRank, "1",
     "The entry of an InfiniBand port's address table that other subnets can reach."},
    {"NCCL_IB_TC", count_form(0, 255), kField<&Settings::ib_traffic_class>, kPerRank,
     "from ncclConfig_t, or 0", "The traffic class of RoCE packets."},
    {"NCCL_IB_SL", count_form(0, 15), kField<&Settings::ib_service_level>, kPerRank,
     "from ncclConfig_t on InfiniBand, or 0", "The service level of RDMA packets."},
    {"NCCL_IB_PKEY", count_form(0, 65535), kField<&Settings::ib_pkey_index>, kPerRank, "0",
     "The index of the InfiniBand partition key."},
    {"NCCL_IB_TIMEOUT", count_form(0, 31), kField<&Settings::ib_timeout>, kPerRank, "20",
     "A card sends a packet again after 4.096 microseconds times 2 to this power. 0 never does."},
    {"NCCL_IB_RETRY_CNT", count_form(0, 7), kField<&Settings::ib_retries>, kPerRank, "7",
     "How often a card sends a packet again before the rail counts as failed."},
    {"NCCL_IB_QPS_PER_CONNECTION", count_form(1, 16), kField<&Settings::ib_queue_pairs>, kPerRank,
     "1", "A connection's queue pairs on each rail. More spread over more of a fabric's paths."},
    {"NCCL_IB_SPLIT_DATA_ON_QPS", kFlagForm, kField<&Settings::ib_split_data>, kPerRank, "0",
     "1 splits a message among a rail's queue pairs, which otherwise take turns."},
    {"NCCL_IB_ADAPTIVE_ROUTING", kFlagForm, kField<&Settings::ib_adaptive_routing>, kPerRank,
     "1 on InfiniBand, 0 on RoCE",
     "1 sends large messages so that switches may reorder their packets."},
    {"NCCL_IB_AR_THRESHOLD", bytes_form(0, 1U << 30), kField<&Settings::ib_adaptive_bytes>,
     kPerRank, "8K", "The size above which adaptive routing applies."},
    {"NCCL_IB_PCI_RELAXED_ORDERING", kFlagForm, kField<&Settings::ib_relaxed_ordering>, kPerRank,
     "1", "0 forbids a card to reorder its writes to memory."},
    {"NCCL_DMABUF_ENABLE", kFlagForm, kField<&Settings::dma_buffers>, kPerRank, "1",
     "0 registers GPU memory with a card through nvidia-peermem alone."},
    {"NCCL_ALGO", kTextForm, kField<&Settings::algorithms>, kShared, "all",
     "The algorithms to choose from, such as ring,tree;allreduce:^tree."},
    {"NCCL_PROTO", kTextForm, kField<&Settings::protocols>, kShared, "all",
     "The protocols to choose from (LL, LL128, Simple), written like NCCL_ALGO."},
    {"NCCL_TUNER_PLUGIN", kTextForm, kField<&Settings::tuner_plugin>, kPerRank, "libnccl-tuner.so",
     "The plugin that steers the choice of algorithm: a short name, a file name, a path or none."},
    {"NCCL_PROFILER_PLUGIN", kTextForm, kField<&Settings::profiler_plugin>, kPerRank,
     "libnccl-profiler.so",
     "The plugin that is told of every call: a short name, a file name, a path or none."},
    {"NCCL_NVTX_DISABLE", kFlagForm, kField<&Settings::nvtx_disable>, kPerRank, "0",
     "1 hides a communicator's calls from NVTX tools, such as Nsight Systems."},
    {"NCCL_TOPO_FILE", kTextForm, kField<&Settings::topology_file>, kPerRank, "none",
     "An XML file, in NCCL's format or hwloc's, that corrects the topology that the machine "
     "reports."},
    {"NCCL_P2P_LEVEL", kLevelForm, kField<&Settings::p2p_level>, kPerRank,
     "PXB, or SYS for two GPUs on an AMD CPU",
     "How far apart two GPUs may be and still use each other's memory."},
    {"NCCL_BUFFSIZE", bytes_form(1U << 10, 1U << 30), kField<&Settings::buffer_bytes>, kShared,
     "chosen by the transport", "The size of the buffers that data passes through between ranks."},
    {"NCCL_COMM_BLOCKING", kFlagForm, kField<&Settings::blocking>, kPerRank, "from ncclConfig_t",
     "0 lets calls return ncclInProgress, and 1 makes them block."},
    {"NCCL_MIN_CTAS",
     count_form(1, 65536),
     kField<&Settings::min_ctas>,
     kShared,
     "from ncclConfig_t",
     "The fewest thread blocks for a GPU kernel.",
     {"NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS"}},
    {"NCCL_MAX_CTAS",
     count_form(1, 65536),
     kField<&Settings::max_ctas>,
     kShared,
     "from ncclConfig_t",
     "The most thread blocks for a GPU kernel.",
     {"NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS"}},
    {"NCCL_GRAPH_MIXING_SUPPORT", kFlagForm, kField<&Settings::graph_mixing>, kPerRank, "1",
     "0 promises that CUDA graph replays never overlap a communicator's other calls, so that "
     "they need not be ordered."},
    {"NCCL_GRAPH_REGISTER", kFlagForm, kField<&Settings::graph_register>, kPerRank, "1",
     "0 keeps a CUDA graph's capture from registering the buffers that ncclMemAlloc gave."},

    {"NCCL_DEBUG", one_of("NONE,VERSION,WARN,ATTN,INFO,ABORT,TRACE"), kNoField, kPerProcess, "NONE",
     "How much to log."},
    {"NCCL_DEBUG_SUBSYS",
     list_of("INIT,COLL,P2P,SHM,NET,GRAPH,TUNING,ENV,ALLOC,CALL,PROXY,NVLS,BOOTSTRAP,REG,PROFILE,"
             "RAS,DESTROY,ALLOC_HOST"),
     kNoField, kPerProcess, "INIT,ENV,BOOTSTRAP", "Which INFO lines to log."},
    {"NCCL_DEBUG_FILE", kTextForm, kNoField, kPerProcess, "standard output",
     "The log file. %h is the host name, %p the process id and %% a percent sign."},
    {"NCCL_DEBUG_TIMESTAMP_LEVELS", list_of("NONE,VERSION,WARN,ATTN,INFO,ABORT,TRACE"), kNoField,
     kPerProcess, "WARN", "Which log lines start with the time."},
    {"NCCL_DEBUG_TIMESTAMP_FORMAT", kTextForm, kNoField, kPerProcess, "[%F %T]",
     "The time's format, as for strftime. %3f is milliseconds (1 to 9 digits) and _ a space."},

    {"NCCL_CONF_FILE", kTextForm, kNoField, kForLoader, "~/.nccl.conf",
     "A file of NAME=VALUE lines, read before /etc/nccl.conf."},
    {"NCCL_ENV_PLUGIN", kTextForm, kNoField, kForLoader, "libnccl-env.so",
     "The plugin that supplies settings: a short name, a file name, a path or none."},
    {"TUTTI_CONFIG", kTextForm, kNoField, kForLoader, "none",
     "The job's TOML file, for the tutti plugin."},
    {"TUTTI_SYSTEM_CONFIG", kTextForm, kNoField, kForLoader, "none",
     "A site's TOML file, which the tutti plugin reads after /etc/tutti.toml."},
    {"TUTTI_PROFILE", kTextForm, kNoField, kForLoader, "none",
     "The profiles that the tutti plugin applies, as a comma list."},
    {"TUTTI_RUN_JOB", kTextForm, kNoField, kForLoader, "none",
     "Set by tutti run -n, to tell its ranks from those of other jobs."},
    {"TUTTI_RUN_SOCKET", kTextForm, kNoField, kForLoader, "none",
     "Set by tutti run, to learn that the program has called the library."},
};

}  // namespace

std::vector<const char*> SettingRow::names() const {
  std::vector<const char*> all{name};
  std::copy_if(older_names.begin(), older_names.end(), std::back_inserter(all),
               [](const char* older) { return older != nullptr; });
  return all;
}

std::span<const SettingRow> settings_table() noexcept { return kSettingRows; }

const SettingRow* find_setting(std::string_view name) noexcept {
  for (const SettingRow& row : kSettingRows) {
    if (name == row.name) return &row;
    for (const char* older : row.older_names) {
      if (older != nullptr && name == older) return &row;
    }
  }
  return nullptr;
}

}  // namespace tutti
