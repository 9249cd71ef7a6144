#include "base/settings_nccl_numbers.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/settings_table.h"

namespace tutti {
namespace {

constexpr int64_t kNcclUnset = -2;

std::optional<int64_t> read_c_integer(const std::string& text) {
  char* end = nullptr;
  errno = 0;
  const int64_t number = std::strtoll(text.c_str(), &end, 0);
  const bool is_whole = errno == 0 && end != text.c_str() && trim_blanks(end).empty();
  return is_whole ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<std::string> as_nccl_means_it(std::string_view name, const std::string& text) {
  const SettingRow* row = find_setting(name);
  const std::optional<int64_t> read = read_c_integer(text);
  if (row == nullptr || !read) return text;
  const int64_t number = *read;
  const auto is = [name](auto... names) { return ((name == names) || ...); };
  const auto unless_unset = [](bool is_unset, int64_t meant) {
    return is_unset ? std::nullopt : std::optional(std::to_string(meant));
  };
  const int64_t clamped = std::clamp(number, int64_t(row->form.least), int64_t(row->form.most));

  if (is("NCCL_P2P_LEVEL", "NCCL_NET_GDR_LEVEL") && number >= 0) {
    constexpr const char* kNumberedLevels[] = {"LOC", "PIX", "PXB", "PHB", "SYS"};
    return kNumberedLevels[std::min<int64_t>(number, std::ssize(kNumberedLevels) - 1)];
  }
  if (is("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_SPLIT_DATA_ON_QPS")) {
    return number == 1 ? "1" : "0";
  }
  if (is("NCCL_IB_PCI_RELAXED_ORDERING")) return number == 1 || number == 2 ? "1" : "0";
  if (is("NCCL_IB_ADAPTIVE_ROUTING") && number == kNcclUnset) return std::nullopt;
  if (is("NCCL_CROSS_NIC")) return unless_unset(number < 0 || number > 2, number);
  if (is("NCCL_IB_GID_INDEX", "NCCL_IB_TC", "NCCL_IB_SL")) return unless_unset(number < 0, number);
  if (is("NCCL_IB_TIMEOUT", "NCCL_IB_RETRY_CNT", "NCCL_IB_QPS_PER_CONNECTION",
         "NCCL_IB_AR_THRESHOLD")) {
    return unless_unset(number < 0, clamped);
  }
  if (is("NCCL_COMM_BLOCKING", "NCCL_GRAPH_MIXING_SUPPORT")) {
    return unless_unset(number != 0 && number != 1, number);
  }
  if (row->form.type == SettingForm::Type::Flag && name.starts_with("NCCL_")) {
    return number != 0 ? "1" : "0";
  }
  if (is("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS")) {
    return unless_unset(number <= 0, clamped);
  }
  if (is("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_SOCKET_NTHREADS")) {
    return unless_unset(number == kNcclUnset, clamped);
  }
  // NCCL keeps this size in an int, and cannot work with a tiny one either.
  if (is("NCCL_BUFFSIZE") && (number == kNcclUnset || (number > clamped && number <= INT_MAX))) {
    return unless_unset(number == kNcclUnset, clamped);
  }
  return text;
}

}  // namespace tutti
