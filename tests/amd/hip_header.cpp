// Compares what Tutti declares of HIP with AMD's own header. It passes by compiling.
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>

#include "driver/hip.h"
#include "driver/same_abi.h"

namespace tutti::driver {

#define COMPARE(name, ...) static_assert(kSameAbi<Result (*)(__VA_ARGS__), decltype(&::name)>);
#define COMPARE_COMMON(ours, cuda, name, ...) COMPARE(name, __VA_ARGS__)
TUTTI_HIP_FUNCTIONS(COMPARE)
TUTTI_COMMON_FUNCTIONS(COMPARE_COMMON)

#define SAME(ours, cuda, hip) static_assert(int(ours) == int(hip));
TUTTI_COMMON_NUMBERS(SAME)
static_assert(hip::kCopyAnyKind == hipMemcpyDefault);
static_assert(hip::kCoherentHostMemory == hipHostMallocCoherent);
static_assert(hip::kCachedMemory == hipMemAllocationTypePinned);
static_assert(hip::kUncachedMemory == hipMemAllocationTypeUncached);
static_assert(hip::kMultiprocessors == hipDeviceAttributeMultiprocessorCount);
static_assert(hip::kUsesHostPageTables == hipDeviceAttributePageableMemoryAccessUsesHostPageTables);
static_assert(hip::kPciBus == hipDeviceAttributePciBusId);
static_assert(hip::kPciDevice == hipDeviceAttributePciDeviceId);
static_assert(hip::kPciDomain == hipDeviceAttributePciDomainID);
static_assert(hip::kHasVirtualMemory == hipDeviceAttributeVirtualMemoryManagementSupported);

#define SAME_PLACE(Ours, ours, Theirs, theirs) \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))
SAME_PLACE(hip::AllocationProperties, type, hipMemAllocationProp, type);
SAME_PLACE(hip::AllocationProperties, handle_type, hipMemAllocationProp, requestedHandleType);
SAME_PLACE(hip::AllocationProperties, location, hipMemAllocationProp, location.type);
SAME_PLACE(hip::AllocationProperties, device, hipMemAllocationProp, location.id);
SAME_PLACE(hip::AllocationProperties, is_for_rdma, hipMemAllocationProp,
           allocFlags.gpuDirectRDMACapable);
SAME_PLACE(Grant, location, hipMemAccessDesc, location.type);
SAME_PLACE(Grant, device, hipMemAccessDesc, location.id);
SAME_PLACE(Grant, access, hipMemAccessDesc, flags);

}  // namespace tutti::driver
