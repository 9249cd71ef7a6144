// What a rank decides by itself about a communicator, in the calling thread, before it meets
// others.
#pragma once

#include <tutti.h>

#include <optional>
#include <string>

#include "base/settings.h"
#include "comm/config.h"
#include "cuda/gpu.h"

namespace tutti::comm {

enum class Kind : uint8_t { Host = tuttiKindHost, Device = tuttiKindDevice };
const char* name_of(Kind kind) noexcept;

struct Setup {
  Config config;
  Settings settings;            // With the config folded in, under the environment.
  std::string shared_settings;  // Described when they were read, for the other ranks.
  Kind kind = Kind::Host;
  bool may_become_host = false;  // A newcomer with no wish follows the communicator that it joins.
  cuda::Binding binding;

  bool blocking() const noexcept { return settings.blocking.value_or(true); }
};

Settings current_settings();
// A C caller may pass any number.
tuttiKind_t checked_kind(int kind);
Kind choose_kind(tuttiKind_t wanted, const Settings& settings);

// A device rank takes `device`, or the thread's current one.
Setup prepare_setup(tuttiKind_t wanted, const ncclConfig_t* config,
                    std::optional<int> device = std::nullopt);
// A null config inherits the parent's.
Setup derive_setup(const Setup& parent, const ncclConfig_t* config);

}  // namespace tutti::comm
