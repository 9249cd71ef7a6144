#include "transport/verbs/gid.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace tutti::verbs {
namespace {

constexpr Gid kIpv4Prefix{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
constexpr int kIpv4PrefixBits = 96;
constexpr Gid kLinkLocalPrefix{{0xfe, 0x80}};

struct GidRange {
  Gid first;
  int bits = 0;
};

GidRange parse_gid_range(const std::string& text) {
  if (text.empty()) return {};
  const size_t slash = std::min(text.find('/'), text.size() - 1);
  const std::string address = text.substr(0, slash);
  const bool is_ipv4 = address.find(':') == std::string::npos;
  GidRange range{kIpv4Prefix, -1};
  const char* const end = text.data() + text.size();
  const bool is_valid = text[slash] == '/' &&
                        inet_pton(is_ipv4 ? AF_INET : AF_INET6, address.c_str(),
                                  &range.first.bytes[is_ipv4 ? kIpv4PrefixBits / 8 : 0]) == 1 &&
                        std::from_chars(text.data() + slash + 1, end, range.bits).ptr == end &&
                        range.bits >= 0 && range.bits <= (is_ipv4 ? 32 : 128);
  if (!is_valid) {
    fail(ncclInvalidUsage, "NCCL_IB_ADDR_RANGE={} is no subnet such as 10.1.0.0/16", text);
  }
  if (is_ipv4) range.bits += kIpv4PrefixBits;
  return range;
}

const GidEntry* entry_at(std::span<const GidEntry> table, int index) {
  const auto found = std::find_if(table.begin(), table.end(),
                                  [&](const GidEntry& entry) { return entry.index == index; });
  return found != table.end() ? &*found : nullptr;
}

}  // namespace

bool Gid::is_ipv4() const noexcept { return shares_prefix(kIpv4Prefix, kIpv4PrefixBits); }
bool Gid::is_link_local() const noexcept { return shares_prefix(kLinkLocalPrefix, 64); }
bool Gid::is_set() const noexcept { return *this != Gid{} && *this != kLinkLocalPrefix; }

bool Gid::shares_prefix(const Gid& other, int bits) const noexcept {
  const auto whole = size_t(bits / 8);
  return std::equal(bytes.begin(), bytes.begin() + whole, other.bytes.begin()) &&
         (bits % 8 == 0 || (bytes[whole] ^ other.bytes[whole]) >> (8 - bits % 8) == 0);
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return inet_ntop(AF_INET6, bytes.data(), buffer.data(), buffer.size());
}

GidEntry choose_roce_gid(std::span<const GidEntry> table, const Settings& settings) {
  if (settings.ib_gid_index) {
    if (const GidEntry* entry = entry_at(table, *settings.ib_gid_index)) return *entry;
    fail(ncclInvalidUsage, "NCCL_IB_GID_INDEX={} names an empty entry", *settings.ib_gid_index);
  }
  if (table.empty()) fail(ncclSystemError, "it has no address");
  const GidRange range = parse_gid_range(settings.ib_address_range);
  const auto merit = [&](const GidEntry& entry) {
    return std::tuple(entry.gid.shares_prefix(range.first, range.bits), !entry.gid.is_link_local(),
                      entry.gid.is_ipv4() == (settings.ib_address_family != SocketFamily::Ipv6),
                      entry.roce_version == settings.ib_roce_version);
  };
  return *std::max_element(table.begin(), table.end(), [&](const GidEntry& a, const GidEntry& b) {
    return merit(a) < merit(b);
  });
}

GidEntry choose_infiniband_gid(std::span<const GidEntry> table, const Settings& settings) {
  if (table.empty()) fail(ncclSystemError, "it has no address");
  const GidEntry* routable = entry_at(table, settings.ib_routable_gid_index);
  return routable != nullptr && routable->gid.floating_lid() != 0 ? *routable : table.front();
}

}  // namespace tutti::verbs
