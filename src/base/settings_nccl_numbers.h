// NCCL gives most whole numbers a meaning, also those outside a setting's documented range.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tutti {

// The plain spelling of what such a number means under that name: "SYS" for NCCL_P2P_LEVEL=10.
// Gives nothing where NCCL acts as if the name were unset, and any other text as it is.
std::optional<std::string> as_nccl_means_it(std::string_view name, const std::string& text);

}  // namespace tutti
