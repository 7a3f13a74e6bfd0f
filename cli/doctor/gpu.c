#include "cli/doctor/gpu.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 }; /* CUdevice_attribute */

static void describe(doctor_gpu *gpu) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!driver) {
    arx_append(gpu->why_none, sizeof gpu->why_none, "%s", dlerror());
    return;
  }
  int (*init)(unsigned) = dlsym(driver, "cuInit");
  int (*version)(int *) = dlsym(driver, "cuDriverGetVersion");
  int (*count)(int *) = dlsym(driver, "cuDeviceGetCount");
  int (*get)(int *, int) = dlsym(driver, "cuDeviceGet");
  int (*name)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
  int (*attribute)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
  int (*memory)(size_t *, int) = dlsym(driver, "cuDeviceTotalMem_v2");
  if (!init || !version || !count || !get || !name || !attribute || !memory) {
    arx_append(gpu->why_none, sizeof gpu->why_none, "libcuda.so.1 is not NVIDIA's driver");
    return;
  }
  int device = 0, result = init(0);
  if (!result) result = get(&device, 0);
  if (!result) result = count(&gpu->count);
  if (result) {
    gpu->count = 0;
    arx_append(gpu->why_none, sizeof gpu->why_none, "the driver gave CUDA error %d", result);
    return;
  }
  size_t bytes = 0;
  version(&gpu->cuda);
  name(gpu->name, sizeof gpu->name - 1, device);
  attribute(&gpu->major, CAPABILITY_MAJOR, device);
  attribute(&gpu->minor, CAPABILITY_MINOR, device);
  memory(&bytes, device);
  gpu->memory_bytes = bytes;
}

doctor_gpu_query doctor_gpu_ask(void) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return (doctor_gpu_query){-1, -1};
  pid_t child = fork();
  if (child == 0) {
    doctor_gpu gpu = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(STDOUT_FILENO); /* whoever reads the report must not wait for a child that cannot be killed */
    close(STDERR_FILENO);
    describe(&gpu);
    _exit(write(ends[1], &gpu, sizeof gpu) < 0);
  }
  close(ends[1]);
  return (doctor_gpu_query){child, ends[0]};
}

doctor_gpu doctor_gpu_answer(doctor_gpu_query query, uint64_t deadline) {
  doctor_gpu gpu;
  uint64_t now = arx_now();
  int timeout_ms = query.child > 0 && deadline > now ? (int)((deadline - now) / ARX_MS) : 0;
  bool answered = poll(&(struct pollfd){query.pipe, POLLIN}, 1, timeout_ms) > 0 &&
                  read(query.pipe, &gpu, sizeof gpu) == sizeof gpu;
  if (query.pipe >= 0) close(query.pipe);
  if (query.child > 0) {
    kill(query.child, SIGKILL);
    waitpid(query.child, NULL, WNOHANG);
  }
  return answered ? gpu : (doctor_gpu){.why_none = "the driver did not answer"};
}
