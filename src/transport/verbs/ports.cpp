#include "transport/verbs/ports.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "base/settings_forms.h"
#include "base/standard_descriptors.h"
#include "plugin/text_file.h"
#include "transport/rdma_ports.h"

namespace tutti::verbs {
namespace {

std::vector<GidEntry> read_gid_table(const Port& port) {
  const Device& device = *port.device;
  std::vector<GidEntry> table;
  for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256); ++index) {
    ibv_gid raw{};
    if (device.library.query_gid(device.context(), port.number, index, &raw) != 0) continue;
    const auto gid = std::bit_cast<Gid>(raw);
    if (!gid.is_set()) continue;
    const std::string type = read_text_file(fmt::format("{}/ports/{}/gid_attrs/types/{}",
                                                        device.folder, port.number, index))
                                 .text;
    table.push_back({index, gid, type.empty() ? 0 : type.starts_with("RoCE v2") ? 2 : 1});
  }
  return table;
}

// Names may differ between hosts that are built alike, but places on the bus do not.
std::vector<ibv_device*> in_bus_order(std::span<ibv_device*> devices) {
  const auto place = [](const ibv_device* device) {
    std::error_code ignored;
    return std::pair(
        std::filesystem::read_symlink(std::string(device->ibdev_path) + "/device", ignored)
            .filename()
            .string(),
        std::string(device->name));
  };
  std::vector<ibv_device*> sorted(devices.begin(), devices.end());
  std::sort(sorted.begin(), sorted.end(),
            [&](const ibv_device* a, const ibv_device* b) { return place(a) < place(b); });
  return sorted;
}

void add_ports(const std::shared_ptr<Device>& device, const PortFilter& filter,
               const Settings& settings, std::vector<Port>& ports) {
  for (int number = 1; number <= device->attributes.phys_port_cnt; ++number) {
    if (!filter.allows(device->name, number) || ports.size() == kMostPorts) continue;
    Port port{device, uint8_t(number),
              filter.rail_of(device->name, number).value_or(int(ports.size()))};
    port.refresh(settings);
    ports.push_back(std::move(port));
  }
}

}  // namespace

PortFilter::PortFilter(std::string_view text) {
  const std::string_view whole = text;
  if ((excludes_ = text.starts_with('^'))) text.remove_prefix(1);
  if ((is_exact_ = text.starts_with('='))) text.remove_prefix(1);
  for (const std::string_view entry : split_list(text)) {
    std::vector<std::string_view> fields;  // Empty ones keep their place.
    for (size_t start = 0; start <= entry.size(); start += fields.back().size() + 1) {
      fields.push_back(entry.substr(start, entry.find(':', start) - start));
    }
    const auto number_in = [&](size_t field) -> std::optional<int> {
      if (field >= fields.size() || fields[field].empty()) return std::nullopt;
      int number = 0;
      const char* const end = fields[field].data() + fields[field].size();
      if (std::from_chars(fields[field].data(), end, number).ptr != end) {
        fail(ncclInvalidUsage, "NCCL_IB_HCA={} has '{}' for a number", whole, fields[field]);
      }
      return number >= 0 ? std::optional(number) : std::nullopt;
    };
    entries_.push_back({std::string(fields[0]), number_in(1), number_in(2)});
  }
}

const PortFilter::Entry* PortFilter::find(std::string_view device,
                                          std::optional<int> port) const noexcept {
  for (const Entry& entry : entries_) {
    if ((is_exact_ ? device == entry.name : device.starts_with(entry.name)) &&
        (!port || !entry.port || port == entry.port)) {
      return &entry;
    }
  }
  return nullptr;
}

bool PortFilter::may_allow(std::string_view device) const noexcept {
  const Entry* entry = find(device, std::nullopt);
  return excludes_ ? entry == nullptr || entry->port : entries_.empty() || entry != nullptr;
}

bool PortFilter::allows(std::string_view device, int port) const noexcept {
  return entries_.empty() || (find(device, port) != nullptr) != excludes_;
}

std::optional<int> PortFilter::rail_of(std::string_view device, int port) const noexcept {
  const Entry* entry = find(device, port);
  return entry != nullptr ? entry->rail : std::nullopt;
}

std::string Port::name() const { return fmt::format("{}:{}", device->name, number); }

// Both fields have one bit set. The speeds are those of a lane, from SDR to NDR.
int Port::megabits_per_second() const noexcept {
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  constexpr std::array kSpeeds{2500, 5000, 10'000, 10'000, 14'000, 25'000, 50'000, 100'000};
  const auto pick = [](const auto& values, unsigned bit) {
    return values[std::min(size_t(std::countr_zero(bit)), values.size() - 1)];
  };
  return pick(kLanes, attributes.active_width) * pick(kSpeeds, attributes.active_speed);
}

std::string Port::describe() const {
  if (!is_usable()) return obstacle;
  const int version = address.roce_version;
  return fmt::format(
      "active, {}{}, {:g} Gb/s, MTU {}, GID {} is {}", is_roce() ? "RoCE" : "InfiniBand",
      is_roce() && version != 0 ? fmt::format(" v{}", version) : "", megabits_per_second() / 1e3,
      128 << attributes.active_mtu, address.index, address.gid.text());
}

void Port::refresh(const Settings& settings) try {
  obstacle.clear();
  if (device->is_dead()) fail(ncclSystemError, "its card has failed");
  ibv_port_attr now{};
  if ((errno = device->library.query_port(device->context(), number, &now)) != 0) {
    fail_with_errno("querying it");
  }
  attributes = now;
  if (attributes.state != IBV_PORT_ACTIVE) {
    fail(ncclSystemError, "it is {}",
         attributes.state == IBV_PORT_DOWN ? "down" : "waiting for a subnet manager");
  }
  if (!is_roce() && attributes.link_layer != IBV_LINK_LAYER_INFINIBAND) {
    fail(ncclSystemError, "it is neither InfiniBand nor RoCE");
  }
  const std::vector<GidEntry> table = read_gid_table(*this);
  address = is_roce() ? choose_roce_gid(table, settings) : choose_infiniband_gid(table, settings);
} catch (const Error& error) {
  obstacle = error.what();
}

FoundPorts find_ports(const Settings& settings) try {
  // Most hosts have none, and need not load the library to hear that.
  if (settings.ibverbs_library.empty() && list_rdma_ports().empty()) {
    return {{}, "there is no RDMA device"};
  }
  const Library& library = open_library(settings.ibverbs_library);
  const PortFilter filter(settings.ib_hca);
  const StandardDescriptorGuard guard;
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(library.get_device_list(&count),
                                                                  library.free_device_list);
  if (!list || count == 0) return {{}, "the verbs library finds no device"};

  FoundPorts found;
  std::string obstacles;
  const auto note = [&](const std::string& text) {
    obstacles += (obstacles.empty() ? "" : "; ") + text;
  };
  for (ibv_device* each : in_bus_order({list.get(), size_t(count)})) {
    if (!filter.may_allow(each->name)) continue;
    try {
      if (each->transport_type != IBV_TRANSPORT_IB) {
        fail(ncclSystemError, "{} is neither InfiniBand nor RoCE", each->name);
      }
      add_ports(Device::open(library, each), filter, settings, found.ports);
    } catch (const Error& error) {
      note(error.what());
    }
  }
  for (const Port& port : found.ports) {
    if (port.is_usable()) return found;
    note(port.name() + ": " + port.obstacle);
  }
  found.why_none =
      obstacles.empty() ? fmt::format("NCCL_IB_HCA={} allows no port", settings.ib_hca) : obstacles;
  return found;
} catch (const Error& error) {
  return {{}, error.what()};
}

}  // namespace tutti::verbs
