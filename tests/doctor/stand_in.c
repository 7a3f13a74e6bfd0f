/* Stands in for the driver, with one GPU, for NCCL and for another maker's net plugin. It has only what the
 * doctor uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NO_DEVICE = 100, CAPABILITY_MAJOR = 75 };

const char *const ncclNetPlugin_v8[] = {"Other"};

/* DRIVER_FAULT is "absent" or "hang". */
int cuInit(unsigned flags) {
  const char *fault = getenv("DRIVER_FAULT");
  while (fault && !strcmp(fault, "hang")) pause();
  return fault || flags ? NO_DEVICE : 0;
}

int cuDriverGetVersion(int *version) { return *version = 13020, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)120 << 30, device; }

int cuDeviceGetName(char *name, int capacity, int device) {
  snprintf(name, capacity, "NVIDIA GB10");
  return device;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == CAPABILITY_MAJOR ? 12 : 1;
  return device;
}

int ncclGetVersion(int *version) {
  const char *asked = getenv("STAND_IN_NCCL");
  *version = asked ? (int)strtol(asked, NULL, 10) : 22809;
  return 0;
}
