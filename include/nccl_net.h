/* The network plugin interface, in NCCL's ABI. A plugin exports any of ncclNetPlugin_v8 to
 * ncclNetPlugin_v12, and the newest is used.
 *
 * No function blocks: success with a null connection or request means "call again". A connection
 * carries one direction, and its sends meet its receives in the order of posting. */
#ifndef NCCL_NET_H_
#define NCCL_NET_H_

#include <stddef.h>
#include <stdint.h>

#include "nccl.h"
#include "nccl_logger.h"

#define NCCL_NET_HANDLE_MAXSIZE 128
#define NCCL_NET_MAX_REQUESTS 32 /* In flight on one connection. */
#define NCCL_NET_TRAFFIC_CLASS_UNDEF (-1)

#define NCCL_PTR_HOST 0x1
#define NCCL_PTR_CUDA 0x2
#define NCCL_PTR_DMABUF 0x4

/* The other values need the help of GPU code, which Tutti does not give. */
typedef enum { NCCL_NET_DEVICE_HOST = 0, NCCL_NET_DEVICE_UNPACK = 1 } ncclNetDeviceType;

typedef struct {
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
  void* handle;
  size_t size;
  int needsProxyProgress;
} ncclNetDeviceHandle_t;

typedef struct {
  int trafficClass;
} ncclNetCommConfig_t;

typedef ncclResult_t (*ncclProfilerCallback_t)(void** event, int type, void* parent,
                                               int64_t pluginId, void* data);

/* The versions are put together from the runs of members that they share. */
/* clang-format off */
#define TUTTI_NET_IDENTITY \
  char* name; \
  char* pciPath; \
  uint64_t guid; \
  int ptrSupport; /* NCCL_PTR_ bits. */ \
  int regIsGlobal

#define TUTTI_NET_LINK \
  int speed; /* Mb/s. */ \
  int port; \
  float latency; /* Microseconds. */ \
  int maxComms; \
  int maxRecvs; \
  ncclNetDeviceType netDeviceType; \
  int netDeviceVersion

#define TUTTI_NET_PROPERTIES_SINCE_V9(fused) \
  TUTTI_NET_IDENTITY; \
  int forceFlush; \
  TUTTI_NET_LINK; \
  struct { int ndevs; int devs[fused]; } vProps; \
  size_t maxP2pBytes; \
  size_t maxCollBytes

#define TUTTI_NET_DEVICES(Properties) \
  ncclResult_t (*devices)(int* count); \
  ncclResult_t (*getProperties)(int device, Properties* properties) /* NOLINT(*-parentheses) */

#define TUTTI_NET_ACCEPT_AND_REGISTER \
  ncclResult_t (*accept)(void* listener, void** connection, ncclNetDeviceHandle_t** forGpu); \
  ncclResult_t (*regMr)(void* connection, void* data, size_t bytes, int type, void** memory); \
  ncclResult_t (*regMrDmaBuf)(void* connection, void* data, size_t bytes, int type, \
                              uint64_t offset, int fd, void** memory); \
  ncclResult_t (*deregMr)(void* connection, void* memory)

#define TUTTI_NET_TRANSFER_SINCE_V10 \
  ncclResult_t (*isend)(void* connection, void* data, size_t bytes, int tag, void* memory, \
                        void* profiled, void** request); \
  ncclResult_t (*irecv)(void* connection, int count, void** data, size_t* bytes, int* tags, \
                        void** memories, void** profiled, void** request)

#define TUTTI_NET_FINISH \
  /* Makes received GPU memory visible to kernels. A null request means that it already is. */ \
  ncclResult_t (*iflush)(void* connection, int count, void** data, int* bytes, void** memories, \
                         void** request); \
  ncclResult_t (*test)(void* request, int* done, int* bytes); \
  ncclResult_t (*closeSend)(void* connection); \
  ncclResult_t (*closeRecv)(void* connection); \
  ncclResult_t (*closeListen)(void* listener); \
  /* Tutti calls neither these two, nor makeVDevice, nor setNetAttr. */ \
  ncclResult_t (*getDeviceMr)(void* connection, void* memory, void** forGpu); \
  ncclResult_t (*irecvConsumed)(void* connection, int count, void* request)

#define TUTTI_NET_PLUGIN_SINCE_V11(Properties) \
  const char* name; \
  /* Runs for each communicator. Before version 11 it runs once in a process. */ \
  ncclResult_t (*init)(void** context, uint64_t commId, ncclNetCommConfig_t* config, \
                       ncclDebugLogger_t logger, ncclProfilerCallback_t profiler); \
  TUTTI_NET_DEVICES(Properties); \
  ncclResult_t (*listen)(void* context, int device, void* handle, void** listener); \
  ncclResult_t (*connect)(void* context, int device, void* handle, void** connection, \
                          ncclNetDeviceHandle_t** forGpu); \
  TUTTI_NET_ACCEPT_AND_REGISTER; \
  TUTTI_NET_TRANSFER_SINCE_V10; \
  TUTTI_NET_FINISH; \
  ncclResult_t (*makeVDevice)(int* device, void* properties); \
  ncclResult_t (*finalize)(void* context); \
  ncclResult_t (*setNetAttr)(void* context, void* attributes)
/* clang-format on */

typedef struct {
  TUTTI_NET_IDENTITY;
  TUTTI_NET_LINK;
} ncclNetProperties_v8_t;

typedef struct {
  TUTTI_NET_PROPERTIES_SINCE_V9(4);
} ncclNetProperties_v9_t;

typedef ncclNetProperties_v9_t ncclNetProperties_v10_t;

typedef struct {
  TUTTI_NET_PROPERTIES_SINCE_V9(4);
  int maxMultiRequestSize;
} ncclNetProperties_v11_t;

typedef struct {
  TUTTI_NET_PROPERTIES_SINCE_V9(8);
  int maxMultiRequestSize;
  int16_t railId;
  int16_t planeId;
} ncclNetProperties_v12_t;

typedef struct {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger);
  TUTTI_NET_DEVICES(ncclNetProperties_v8_t);
  ncclResult_t (*listen)(int device, void* handle, void** listener);
  ncclResult_t (*connect)(int device, void* handle, void** connection,
                          ncclNetDeviceHandle_t** forGpu);
  TUTTI_NET_ACCEPT_AND_REGISTER;
  ncclResult_t (*isend)(void* connection, void* data, int bytes, int tag, void* memory,
                        void** request);
  ncclResult_t (*irecv)(void* connection, int count, void** data, int* bytes, int* tags,
                        void** memories, void** request);
  TUTTI_NET_FINISH;
} ncclNet_v8_t;

typedef struct {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger);
  TUTTI_NET_DEVICES(ncclNetProperties_v9_t);
  ncclResult_t (*listen)(int device, void* handle, void** listener);
  ncclResult_t (*connect)(int device, void* handle, void** connection,
                          ncclNetDeviceHandle_t** forGpu);
  TUTTI_NET_ACCEPT_AND_REGISTER;
  ncclResult_t (*isend)(void* connection, void* data, size_t bytes, int tag, void* memory,
                        void** request);
  ncclResult_t (*irecv)(void* connection, int count, void** data, size_t* bytes, int* tags,
                        void** memories, void** request);
  TUTTI_NET_FINISH;
  ncclResult_t (*makeVDevice)(int* device, void* properties);
} ncclNet_v9_t;

typedef struct {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t logger, ncclProfilerCallback_t profiler);
  TUTTI_NET_DEVICES(ncclNetProperties_v10_t);
  ncclResult_t (*listen)(int device, void* handle, void** listener);
  ncclResult_t (*connect)(int device, ncclNetCommConfig_t* config, void* handle, void** connection,
                          ncclNetDeviceHandle_t** forGpu);
  TUTTI_NET_ACCEPT_AND_REGISTER;
  TUTTI_NET_TRANSFER_SINCE_V10;
  TUTTI_NET_FINISH;
  ncclResult_t (*makeVDevice)(int* device, void* properties);
} ncclNet_v10_t;

typedef struct {
  TUTTI_NET_PLUGIN_SINCE_V11(ncclNetProperties_v11_t);
} ncclNet_v11_t;

typedef struct {
  TUTTI_NET_PLUGIN_SINCE_V11(ncclNetProperties_v12_t);
} ncclNet_v12_t;

#endif /* NCCL_NET_H_ */
