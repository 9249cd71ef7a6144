/* Four GPUs, of which the second cannot be opened. The first and third share two NVLinks, and each
 * has one to a switch without a bus id. The last has a link that is down, no peer access, and
 * C2C. The third has C2C links that are all down. */
#include <stdint.h>
#include <stdio.h>

typedef struct {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_and_vendor, subsystem;
  char bus_id[32];
} PciInfo;

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4 };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 4;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* gpu) {
  *gpu = 0x10 + index;
  return index == 1 ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(uintptr_t gpu, PciInfo* pci) {
  *pci = (PciInfo){.bus = (unsigned)gpu, .device_and_vendor = 0x233010de};
  return SUCCESS;
}

int nvmlDeviceGetName(uintptr_t gpu, char* name, unsigned length) {
  snprintf(name, length, "Fake %x", (unsigned)gpu);
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(uintptr_t gpu, unsigned link, int* is_up) {
  *is_up = gpu != 0x13;
  return link < 3 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(uintptr_t gpu, unsigned link, PciInfo* pci) {
  return link < 2 ? nvmlDeviceGetPciInfo_v3(gpu ^ 2, pci) : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(uintptr_t gpu, unsigned link, int* type) {
  (void)gpu;
  *type = link < 2 ? 0 : 2;
  return SUCCESS;
}

typedef struct {
  unsigned id, scope;
  long long timestamp, latency;
  int type, result;
  union {
    double real;
    unsigned whole;
  } value;
} Field;

int nvmlDeviceGetFieldValues(uintptr_t gpu, int count, Field* field) {
  field->result = gpu == 0x10 || count != 1 ? NOT_SUPPORTED : SUCCESS;
  field->value.whole = field->id == 170 ? 2 : field->id == 171 && gpu == 0x13 && field->scope == 0;
  return SUCCESS;
}

int nvmlDeviceGetP2PStatus(uintptr_t gpu, uintptr_t peer, int capability, int* status) {
  *status = capability == 1 && (gpu == 0x13 || peer == 0x13);
  return SUCCESS;
}
