// Finds out at init whether a network plugin's card takes some GPU memory.
#pragma once

#include "plugin/net_plugin.h"

namespace tutti {

// Throws if the card refuses it. A plugin registers memory only on a connection, so the card
// connects to itself. Where it cannot, nothing is learnt, and that is no error.
void try_gpu_memory(NetPlugin& plugin, int device, void* data, size_t bytes, int dma_buffer);

}  // namespace tutti
