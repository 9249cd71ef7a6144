/* An H100 at 00e0:00:1a.0, an A100 at 1b.0, and at 1c.0 a GPU without GPUDirect RDMA. */
/* NOLINTBEGIN(readability-identifier-naming): the names are CUDA's. */
#include <stdio.h>

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < 3 ? 0 : 101;
}

int cuDeviceGetPCIBusId(char* text, int length, int device) {
  snprintf(text, (size_t)length, "00E0:00:%02X.0", 0x1a + device);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int is_major_version = attribute == 75;
  *value = is_major_version ? (device == 0 ? 9 : 8) : attribute == 116 && device < 2;
  return 0;
}
/* NOLINTEND(readability-identifier-naming) */
