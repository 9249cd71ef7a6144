#include <cstring>

#include "api/boundary.h"
#include "control/messages/secret.h"

namespace tutti::api {
namespace {

constexpr size_t kShortestPreSharedKeyBytes = 32;  // As in NCCL.

std::string_view pre_shared_key_in(const ncclEncryptionConfig_t& config) {
  if (config.size < sizeof config || config.magic != NCCL_API_MAGIC) {
    fail(ncclInvalidArgument, "config was not set up with NCCL_ENCRYPTION_CONFIG_INITIALIZER");
  }
  if (config.mode == NCCL_ENCRYPTION_MODE_NONE) return {};
  if (config.mode != NCCL_ENCRYPTION_MODE_PSK) {
    fail(ncclInvalidArgument, "config->mode is {}, which is neither NONE nor PSK", config.mode);
  }
  if (config.psk == nullptr || std::strlen(config.psk) < kShortestPreSharedKeyBytes) {
    fail(ncclInvalidArgument, "config->psk must be a string of at least {} bytes",
         kShortestPreSharedKeyBytes);
  }
  return config.psk;
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclSetEncryption)
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  return at_c_boundary(__func__, Role::Query, [&] {
    set_pre_shared_key(config != nullptr ? pre_shared_key_in(*config) : std::string_view());
  });
}

}  // extern "C"
}  // namespace tutti::api
