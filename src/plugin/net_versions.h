// Hides how the versions of the network plugin interface differ.
#pragma once

#include <map>
#include <mutex>

#include "plugin/logger.h"
#include "plugin/net_plugin.h"

namespace tutti {

// As in NCCL, plugins start and finish one at a time.
struct NetPluginStarts {
  std::mutex mutex;
  std::map<const void*, ncclResult_t> results;  // Of the versions that start once in a process.
};
NetPluginStarts& net_plugin_starts();

template <int kVersion, typename Api, typename Properties>
class VersionedNetPlugin final : public NetPlugin {
 public:
  VersionedNetPlugin(const Api& api, const Settings& settings)
      : api_(api), config_{settings.traffic_class.value_or(NCCL_NET_TRAFFIC_CLASS_UNDEF)} {}
  VersionedNetPlugin(const VersionedNetPlugin&) = delete;

  ~VersionedNetPlugin() override {
    if constexpr (kVersion >= 11) {
      const std::lock_guard lock(net_plugin_starts().mutex);
      if (started_ && api_.finalize != nullptr) api_.finalize(context_);
    }
  }

  // HPC-X's plugin exports only a name and an init, which fills in the rest and changes the name.
  void start(uint64_t communicator_id) {
    const std::lock_guard lock(net_plugin_starts().mutex);
    if (api_.name == nullptr || api_.init == nullptr)
      fail(ncclInvalidUsage, "it has no name or no init");
    check(init(communicator_id), "init");
    started_ = true;
    if (!(api_.name && api_.devices && api_.getProperties && api_.listen && api_.connect &&
          api_.accept && api_.regMr && api_.deregMr && api_.isend && api_.irecv && api_.test &&
          api_.closeSend && api_.closeRecv && api_.closeListen)) {
      fail(ncclInvalidUsage, "it lacks a function that every plugin must have");
    }
    int count = 0;
    check(api_.devices(&count), "devices");
    if (count <= 0) fail(ncclSystemError, "it found no device");
    for (int device = 0; device < count; ++device) devices_.push_back(describe(device));
  }

  const char* name() const noexcept override { return api_.name; }
  const std::vector<NetDevice>& devices() const noexcept override { return devices_; }

  void* listen(int device, NetHandle& handle) override {
    void* listener = nullptr;
    if constexpr (kVersion >= 11) {
      check(api_.listen(context_, device, &handle, &listener), "listen");
    } else {
      check(api_.listen(device, &handle, &listener), "listen");
    }
    return listener;
  }

  void* connect(int device, NetHandle& handle) override {
    void* connection = nullptr;
    ncclNetDeviceHandle_t* for_gpu = nullptr;
    ncclResult_t result = ncclSuccess;
    if constexpr (kVersion >= 11) {
      result = api_.connect(context_, device, &handle, &connection, &for_gpu);
    } else if constexpr (kVersion == 10) {
      result = api_.connect(device, &config_, &handle, &connection, &for_gpu);
    } else {
      result = api_.connect(device, &handle, &connection, &for_gpu);
    }
    check<BrokenConnection>(result, "connect");
    return connection;
  }

  void* accept(void* listener) override {
    void* connection = nullptr;
    ncclNetDeviceHandle_t* for_gpu = nullptr;
    check<BrokenConnection>(api_.accept(listener, &connection, &for_gpu), "accept");
    return connection;
  }

  void* register_memory(void* connection, void* data, size_t bytes, bool on_gpu,
                        int dma_buffer) override {
    const int kind = on_gpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST;
    void* registration = nullptr;
    if (dma_buffer < 0 || api_.regMrDmaBuf == nullptr ||
        api_.regMrDmaBuf(connection, data, bytes, kind, 0, dma_buffer, &registration) !=
            ncclSuccess) {
      check(api_.regMr(connection, data, bytes, kind, &registration), "regMr",
            on_gpu ? "; NCCL_NET_GDR_LEVEL=LOC stages GPU data through host memory"
                   : "; check the limit on locked memory (ulimit -l)");
    }
    return registration;
  }

  void* send(void* connection, NetBuffer buffer) override {
    void* request = nullptr;
    const auto bytes = Size(buffer.bytes);
    ncclResult_t result = ncclSuccess;
    if constexpr (kVersion >= 10) {
      result =
          api_.isend(connection, buffer.data, bytes, 0, buffer.registration, nullptr, &request);
    } else {
      result = api_.isend(connection, buffer.data, bytes, 0, buffer.registration, &request);
    }
    check<BrokenConnection>(result, "isend");
    return request;
  }

  void* receive(void* connection, NetBuffer buffer) override {
    void* request = nullptr;
    auto bytes = Size(buffer.bytes);
    int tag = 0;
    ncclResult_t result = ncclSuccess;
    if constexpr (kVersion >= 10) {
      void* profiled = nullptr;
      result = api_.irecv(connection, 1, &buffer.data, &bytes, &tag, &buffer.registration,
                          &profiled, &request);
    } else {
      result =
          api_.irecv(connection, 1, &buffer.data, &bytes, &tag, &buffer.registration, &request);
    }
    check<BrokenConnection>(result, "irecv");
    return request;
  }

  void* flush(void* connection, NetBuffer buffer) override {
    if (api_.iflush == nullptr) return nullptr;
    void* request = nullptr;
    int bytes = int(buffer.bytes);
    check(api_.iflush(connection, 1, &buffer.data, &bytes, &buffer.registration, &request),
          "iflush");
    return request;
  }

  std::optional<size_t> test(void* request) override {
    int done = 0;
    std::array<int, 8> bytes{};  // NCCL passes room for eight, so a plugin may count on it.
    check<BrokenConnection>(api_.test(request, &done, bytes.data()), "test");
    return done != 0 ? std::optional(size_t(bytes[0])) : std::nullopt;
  }

  void deregister(void* connection, void* registration) noexcept override {
    api_.deregMr(connection, registration);
  }
  void close_sender(void* connection) noexcept override { api_.closeSend(connection); }
  void close_receiver(void* connection) noexcept override { api_.closeRecv(connection); }
  void close_listener(void* listener) noexcept override { api_.closeListen(listener); }

 private:
  using Size = std::conditional_t<kVersion == 8, int, size_t>;

  template <typename Failure = Error>
  void check(ncclResult_t result, const char* function, const char* remedy = "") const {
    if (result == ncclSuccess) return;
    throw Failure(ncclSystemError,
                  fmt::format("{} of the network plugin {} failed with error {} (NCCL_DEBUG=WARN "
                              "shows what it says){}",
                              function, name(), int(result), remedy));
  }

  ncclResult_t init(uint64_t communicator_id) {
    const ncclProfilerCallback_t no_profiler = [](void**, int, void*, int64_t, void*) {
      return ncclSuccess;
    };
    if constexpr (kVersion >= 11) {
      return api_.init(&context_, communicator_id, &config_, log_for_plugin, no_profiler);
    } else {
      const auto [entry, is_first] = net_plugin_starts().results.try_emplace(&api_);
      if (!is_first) return entry->second;
      if constexpr (kVersion == 10) {
        return entry->second = api_.init(log_for_plugin, no_profiler);
      } else {
        return entry->second = api_.init(log_for_plugin);
      }
    }
  }

  NetDevice describe(int device) const {
    Properties properties{};
    if constexpr (kVersion >= 12) properties.railId = properties.planeId = -1;
    check(api_.getProperties(device, &properties), "getProperties");
    if (properties.netDeviceType != NCCL_NET_DEVICE_HOST) {
      fail(ncclInvalidUsage, "it needs GPU code to unpack its messages, which Tutti lacks");
    }
    NetDevice described{properties.name != nullptr ? properties.name : "",
                        properties.pciPath != nullptr ? properties.pciPath : "",
                        properties.ptrSupport,
                        properties.speed,
                        {device, -1}};
    if constexpr (kVersion >= 9) described.demands_flush = properties.forceFlush != 0;
    if constexpr (kVersion >= 12) {
      if (properties.railId >= 0) described.rail = {properties.railId, properties.planeId};
    }
    return described;
  }

  const Api& api_;
  ncclNetCommConfig_t config_;
  void* context_ = nullptr;
  bool started_ = false;
  std::vector<NetDevice> devices_;
};

}  // namespace tutti
