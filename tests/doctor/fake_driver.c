/* GPUs 0 and 1 reach each other. GPU 2 is old, and stands alone. TUTTI_TEST_DRIVER picks a fault.
 */
/* NOLINTBEGIN(readability-identifier-naming): the names are those of POSIX and CUDA. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_fault(const char* name) { return strcmp(getenv("TUTTI_TEST_DRIVER"), name) == 0; }

static int answer(int* target, int value) {
  *target = value;
  return 0;
}

int cuInit(unsigned flags) {
  while (is_fault("hang")) pause();
  return flags != 0 || is_fault("mismatch") ? 803 : 0;
}

int cuDriverGetVersion(int* version) { return answer(version, is_fault("old") ? 11040 : 99010); }
int cuDeviceGetCount(int* count) { return answer(count, 3); }
int cuDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int cuDeviceCanAccessPeer(int* can, int from, int to) { return answer(can, from + to == 1); }

int cuDeviceGetName(char* name, int length, int device) {
  snprintf(name, (size_t)length, "%s", device < 2 ? "New" : "Old");
  return 0;
}

int cuDeviceGetPCIBusId(char* text, int length, int device) {
  snprintf(text, (size_t)length, "0000:%02x:00.0", device + 1);
  return 0;
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = (size_t)(device < 2 ? 80 : 16) << 30;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == 75) return answer(value, device < 2 ? 9 : 6);     /* Compute capability. */
  if (attribute == 20) return answer(value, device == 1 ? 3 : 0);    /* Compute mode. */
  if (attribute == 116 || attribute == 124) return answer(value, 1); /* GPUDirect, dma-buf. */
  return answer(value, attribute == 103);                            /* Exports descriptors. */
}
/* NOLINTEND(readability-identifier-naming) */
