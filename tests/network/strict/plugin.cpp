// The strict plugin's entry points, in every version.
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <type_traits>

#include "wire.h"

namespace strict {
namespace {

constexpr int kDevices = 2;
constexpr uint64_t kMark = 0x7463697274730001;

struct Context {
  uint64_t mark = kMark;
  std::atomic<int> open_objects{0};
};

struct Handle {
  uint64_t mark;
  sockaddr_in address;
  int device;
  const void* place;  // Set by the first connect(), which always asks for a second.
};

struct Listener {
  Context* context;
  int socket;
  bool has_accepted = false;
};

struct OpenConnection : Connection {
  OpenConnection(Context* owner, int socket, bool sends)
      : Connection(socket, sends), context(owner) {
    const int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ++context->open_objects;
  }
  Context* context;
};

Context process_context;  // Before version 11.
std::atomic<bool> has_started{false};
thread_local sockaddr_in latest_listener{};

template <typename Body>
ncclResult_t guarded(Body body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Failure& failure) {
    return failure.code;
  }
}

void succeed(bool system_call_did, int or_close = -1) {
  if (system_call_did) return;
  if (or_close >= 0) close(or_close);
  throw Failure{ncclSystemError};
}

OpenConnection& as_connection(void* connection) {
  require(connection != nullptr, "a connection is used only once it is there");
  return *static_cast<OpenConnection*>(connection);
}

Context* checked(void* context, int device) {
  require(context != nullptr && static_cast<Context*>(context)->mark == kMark,
          "the context is the one from init");
  require(has_started && device >= 0 && device < kDevices, "the device exists, after init");
  return static_cast<Context*>(context);
}

void start(ncclDebugLogger_t logger) {
  logger(NCCL_LOG_INFO, NCCL_INIT | NCCL_NET, __func__, __LINE__, "NET/Strict : %d devices",
         kDevices);
  fail_if_asked("init");
  if (const char* file = getenv("STRICT_NET_TOPOLOGY")) setenv("NCCL_TOPO_FILE", file, 0);
  if (getenv("STRICT_NET_TUNES") != nullptr) {
    setenv("NCCL_BUFFSIZE", "8388608", 0);
    setenv("NCCL_PROTO", "simple", 0);
    setenv("NCCL_NET_FORCE_FLUSH", "1", 0);
  }
  has_started = true;
}

void check_config(const ncclNetCommConfig_t* config) {
  const char* wanted = getenv("STRICT_NET_CLASS");
  require(config != nullptr &&
              config->trafficClass == (wanted ? atoi(wanted) : NCCL_NET_TRAFFIC_CLASS_UNDEF),
          "the config holds the communicator's traffic class");
}

ncclResult_t init_once(ncclDebugLogger_t logger) {
  return guarded([&] {
    require(!has_started, "before version 11, init runs once");
    start(logger);
  });
}

ncclResult_t init(void** context, uint64_t /*id*/, ncclNetCommConfig_t* config,
                  ncclDebugLogger_t logger, ncclProfilerCallback_t profiler) {
  return guarded([&] {
    require(profiler != nullptr, "init gets a profiler");
    check_config(config);
    start(logger);
    *context = new Context;
  });
}

ncclResult_t finalize(void* context) {
  return guarded([&] {
    require(checked(context, 0)->open_objects == 0, "everything is closed before finalize");
    delete static_cast<Context*>(context);
  });
}

ncclResult_t devices(int* count) {
  *count = is_set_to("STRICT_NET_FAIL", "devices") ? 0 : kDevices;
  return ncclSuccess;
}

template <typename Properties>
ncclResult_t get_properties(int device, Properties* properties) {
  return guarded([&] {
    checked(&process_context, device);
    *properties = {};
    properties->name = const_cast<char*>(device == 0 ? "strict0" : "strict1");
    if (getenv("STRICT_NET_TOPOLOGY")) {
      properties->pciPath = const_cast<char*>(device == 0 ? "/sys/devices/pci00e0:00/00e0:00:01.0"
                                                          : "/sys/devices/pci00e0:00/00e0:00:02.0");
    }
    properties->ptrSupport =
        NCCL_PTR_HOST | (getenv("STRICT_NET_GPU") ? NCCL_PTR_CUDA | NCCL_PTR_DMABUF : 0);
    if constexpr (requires { properties->forceFlush; }) {
      properties->forceFlush = getenv("STRICT_NET_FORCE_FLUSH") != nullptr;
    }
    if constexpr (requires { properties->railId; }) properties->railId = properties->planeId = -1;
    properties->speed = 10'000;
    properties->maxComms = 65536;
    properties->maxRecvs = 1;
  });
}

ncclResult_t listen_in(void* context, int device, void* handle, void** listener) {
  return guarded([&] {
    Context* owner = checked(context, device);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    succeed(bind(fd, reinterpret_cast<sockaddr*>(&address), length) == 0 && listen(fd, 1) == 0 &&
                getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length) == 0,
            fd);
    *static_cast<Handle*>(handle) = {kMark, address, device, nullptr};
    latest_listener = address;
    ++owner->open_objects;
    *listener = new Listener{owner, fd};
  });
}

ncclResult_t connect_in(void* context, int device, void* opaque, void** connection,
                        ncclNetDeviceHandle_t** for_gpu) {
  return guarded([&] {
    Context* owner = checked(context, device);
    Handle& handle = *static_cast<Handle*>(opaque);
    require(handle.mark == kMark && for_gpu != nullptr, "a handle from listen connects once");
    *connection = nullptr;
    if (handle.place == nullptr) {
      handle.place = opaque;
      return;
    }
    require(handle.place == opaque, "a handle stays in place while connect is repeated");
    handle.mark = 0;
    if (handle.device != device) ++counts().connections_across_rails;
    if (is_set_to("STRICT_NET_FAIL", "address")) handle.address = latest_listener;
    // On loopback a connection is made within the call.
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    succeed(connect(fd, reinterpret_cast<sockaddr*>(&handle.address), sizeof handle.address) == 0 ||
                errno == EINPROGRESS,
            fd);
    *connection = new OpenConnection(owner, fd, true);
  });
}

ncclResult_t accept_from(void* opaque, void** connection, ncclNetDeviceHandle_t** for_gpu) {
  return guarded([&] {
    Listener& listener = *static_cast<Listener*>(opaque);
    require(!listener.has_accepted && for_gpu != nullptr, "a listener accepts once");
    const int fd = accept4(listener.socket, nullptr, nullptr, SOCK_CLOEXEC);
    succeed(fd >= 0 || errno == EAGAIN);
    listener.has_accepted = fd >= 0;
    *connection = fd >= 0 ? new OpenConnection(listener.context, fd, false) : nullptr;
  });
}

ncclResult_t register_memory(void* connection, void* data, size_t bytes, int kind, void** region) {
  return guarded([&] { *region = as_connection(connection).add_region(data, bytes, kind); });
}

ncclResult_t register_dma_buffer(void* connection, void* data, size_t bytes, int kind,
                                 uint64_t /*offset*/, int fd, void** region) {
  return guarded([&] {
    require(kind == NCCL_PTR_CUDA && fcntl(fd, F_GETFD) >= 0, "a DMA buffer is open, on a GPU");
    *region = as_connection(connection).add_region(data, bytes, kind);
  });
}

ncclResult_t deregister(void* connection, void* region) {
  return guarded([&] { as_connection(connection).remove_region(region); });
}

template <typename Size>
ncclResult_t isend(void* connection, void* data, Size bytes, int /*tag*/, void* region,
                   void** request) {
  return guarded(
      [&] { *request = as_connection(connection).post(true, data, size_t(bytes), region); });
}

template <typename Size>
ncclResult_t irecv(void* connection, int count, void** data, Size* bytes, int* tags, void** regions,
                   void** request) {
  return guarded([&] {
    require(count == 1 && tags != nullptr, "a receive has at most maxRecvs buffers");
    require(*request == nullptr, "a receive's completion is not marked as optional");
    *request = as_connection(connection).post(false, *data, size_t(*bytes), *regions);
  });
}

ncclResult_t isend_profiled(void* connection, void* data, size_t bytes, int tag, void* region,
                            void* /*profiled*/, void** request) {
  return isend(connection, data, bytes, tag, region, request);
}

ncclResult_t irecv_profiled(void* connection, int count, void** data, size_t* bytes, int* tags,
                            void** regions, void** profiled, void** request) {
  const ncclResult_t result = guarded([&] { require(profiled, "irecv gets profiler handles"); });
  return result != ncclSuccess ? result
                               : irecv(connection, count, data, bytes, tags, regions, request);
}

ncclResult_t iflush(void* connection, int /*count*/, void** data, int* bytes, void** regions,
                    void** request) {
  return guarded(
      [&] { *request = as_connection(connection).flush(*data, size_t(*bytes), *regions); });
}

ncclResult_t test(void* opaque, int* done, int* bytes) {
  return guarded([&] {
    require(opaque != nullptr, "only a request that was given is tested");
    Request& request = *static_cast<Request*>(opaque);
    *done = request.connection->test(request) ? 1 : 0;
    if (*done != 0 && bytes != nullptr) *bytes = int(request.bytes);
  });
}

template <bool kAsSender>
ncclResult_t close_connection(void* opaque) {
  return guarded([&] {
    OpenConnection& connection = as_connection(opaque);
    connection.check_closing(kAsSender);
    --connection.context->open_objects;
    delete &connection;
  });
}

ncclResult_t close_listener(void* opaque) {
  auto* listener = static_cast<Listener*>(opaque);
  close(listener->socket);
  --listener->context->open_objects;
  delete listener;
  return ncclSuccess;
}

template <typename Api>
constexpr Api table(const char* name) {
  Api api{};
  api.name = name;
  api.devices = devices;
  api.getProperties = get_properties;
  api.accept = accept_from;
  api.regMr = register_memory;
  api.regMrDmaBuf = register_dma_buffer;
  api.deregMr = deregister;
  api.iflush = iflush;
  api.test = test;
  api.closeSend = close_connection<true>;
  api.closeRecv = close_connection<false>;
  api.closeListen = close_listener;
  if constexpr (requires { api.finalize; }) {
    api.init = init;
    api.listen = listen_in;
    api.connect = connect_in;
    api.finalize = finalize;
  } else {
    api.init = [](ncclDebugLogger_t logger, auto... /*profiler*/) { return init_once(logger); };
    api.listen = [](auto... arguments) { return listen_in(&process_context, arguments...); };
  }
  if constexpr (std::is_same_v<Api, ncclNet_v8_t> || std::is_same_v<Api, ncclNet_v9_t>) {
    api.connect = [](auto... arguments) { return connect_in(&process_context, arguments...); };
    api.isend = isend;
    api.irecv = irecv;
  } else {
    api.isend = isend_profiled;
    api.irecv = irecv_profiled;
  }
  if constexpr (std::is_same_v<Api, ncclNet_v10_t>) {
    api.connect = [](int device, ncclNetCommConfig_t* config, auto... arguments) {
      const ncclResult_t result = guarded([&] { check_config(config); });
      return result == ncclSuccess ? connect_in(&process_context, device, arguments...) : result;
    };
  }
  return api;
}

// As HPC-X's plugin does, it shows only a name and an init until that has run.
template <typename Api, Api* kExported>
constexpr Api table_filled_by_init() {
  Api api{};
  api.name = "Not yet strict";
  api.init = [](auto... arguments) {
    *kExported = table<Api>("Strict");
    return kExported->init(arguments...);
  };
  return api;
}

}  // namespace
}  // namespace strict

#pragma GCC visibility push(default)
extern "C" {
// NOLINTBEGIN(readability-identifier-naming)
ncclNet_v8_t ncclNetPlugin_v8 = strict::table<ncclNet_v8_t>("Strict");
ncclNet_v9_t ncclNetPlugin_v9 = strict::table<ncclNet_v9_t>("Strict");
ncclNet_v10_t ncclNetPlugin_v10 = strict::table_filled_by_init<ncclNet_v10_t, &ncclNetPlugin_v10>();
ncclNet_v11_t ncclNetPlugin_v11 = strict::table_filled_by_init<ncclNet_v11_t, &ncclNetPlugin_v11>();
ncclNet_v12_t ncclNetPlugin_v12 = strict::table<ncclNet_v12_t>("Strict");
strict::Counts ncclNetPluginCounts;
// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop

strict::Counts& strict::counts() { return ncclNetPluginCounts; }
