// One communicator's use of a network plugin, whatever its version.
#pragma once

#include <nccl_net.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/settings.h"

namespace tutti {

// A plugin's failure on a connection, which may be the doing of the other end.
class BrokenConnection : public Error {
 public:
  using Error::Error;
};

// Cards on one rail reach each other through the fewest switches. Unless the plugin says otherwise,
// each host's first card is on rail 0, and so on.
struct Rail {
  int number = 0;
  int plane = -1;

  bool operator==(const Rail&) const = default;
};

struct NetDevice {
  std::string name;
  std::string pci_path;
  int memory_kinds = 0;  // NCCL_PTR_ bits.
  int megabits_per_second = 0;
  Rail rail;
  bool demands_flush = false;
};

// The plugin may keep its progress in it from one connect() to the next.
struct alignas(16) NetHandle {
  std::array<char, NCCL_NET_HANDLE_MAXSIZE> bytes{};
};

// Registered memory, or part of it.
struct NetBuffer {
  void* data;
  size_t bytes;  // Under 2 GiB in a transfer.
  void* registration;
};

// Nothing blocks: a null connection or request means "call again". All but the closing functions
// throw.
class NetPlugin {
 public:
  virtual ~NetPlugin() = default;

  virtual const char* name() const noexcept = 0;
  virtual const std::vector<NetDevice>& devices() const noexcept = 0;

  virtual void* listen(int device, NetHandle& handle) = 0;
  virtual void* connect(int device, NetHandle& handle) = 0;
  virtual void* accept(void* listener) = 0;
  // `dma_buffer` is a descriptor, or -1.
  virtual void* register_memory(void* connection, void* data, size_t bytes, bool on_gpu,
                                int dma_buffer) = 0;

  virtual void* send(void* connection, NetBuffer buffer) = 0;
  virtual void* receive(void* connection, NetBuffer buffer) = 0;
  // Here null means that there is nothing to wait for.
  virtual void* flush(void* connection, NetBuffer buffer) = 0;
  // Gives the bytes moved once the request is over.
  virtual std::optional<size_t> test(void* request) = 0;

  virtual void deregister(void* connection, void* registration) noexcept = 0;
  virtual void close_sender(void* connection) noexcept = 0;
  virtual void close_receiver(void* connection) noexcept = 0;
  virtual void close_listener(void* listener) noexcept = 0;
};

struct NetPluginChoice {
  std::unique_ptr<NetPlugin> plugin;  // Null for sockets.
  std::string why_not;                // What was tried in vain.
  bool sockets_were_asked_for = false;
};

// The first plugin that loads, has a device and fits NCCL_NET. Throws if NCCL_NET names a network
// that there is not.
NetPluginChoice choose_net_plugin(const Settings& settings, uint64_t communicator_id);

}  // namespace tutti
