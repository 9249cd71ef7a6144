#include "plugin/nvtx.h"

#if TUTTI_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace tutti::nvtx {

#if TUTTI_HAS_NVTX
namespace {

// Null unless a tool has attached.
nvtxDomainHandle_t nccl_domain() noexcept {
  static const auto domain = nvtxDomainCreateA("NCCL");
  return domain;
}

}  // namespace

bool has_tool() noexcept { return nccl_domain() != nullptr; }

Range::Range(const char* name, uint64_t payload) noexcept
    : is_pushed_(name != nullptr && has_tool()) {
  if (!is_pushed_) return;
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof attributes;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  attributes.payload.ullValue = payload;
  nvtxDomainRangePushEx(nccl_domain(), &attributes);
}

Range::~Range() {
  if (is_pushed_) nvtxDomainRangePop(nccl_domain());
}
#else
bool has_tool() noexcept { return false; }
Range::Range(const char* /*name*/, uint64_t /*payload*/) noexcept : is_pushed_(false) {}
Range::~Range() = default;
#endif

}  // namespace tutti::nvtx
