#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 }; /* CUdevice_attribute */

static json_t *describe_first_gpu(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!driver) return arx_json_text(dlerror());
  int (*init)(unsigned) = dlsym(driver, "cuInit");
  int (*version)(int *) = dlsym(driver, "cuDriverGetVersion");
  int (*count)(int *) = dlsym(driver, "cuDeviceGetCount");
  int (*get)(int *, int) = dlsym(driver, "cuDeviceGet");
  int (*name)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
  int (*attribute)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
  int (*memory)(size_t *, int) = dlsym(driver, "cuDeviceTotalMem_v2");
  if (!init || !version || !count || !get || !name || !attribute || !memory)
    return json_string("libcuda.so.1 is not NVIDIA's driver");
  int device = 0, gpus = 0, result = init(0);
  if (!result) result = get(&device, 0);
  if (!result) result = count(&gpus);
  if (result) return json_sprintf("the driver gave CUDA error %d", result);
  int cuda = 0, major = 0, minor = 0;
  char model[128] = "";
  size_t bytes = 0;
  version(&cuda);
  name(model, sizeof model - 1, device);
  attribute(&major, CAPABILITY_MAJOR, device);
  attribute(&minor, CAPABILITY_MINOR, device);
  memory(&bytes, device);
  return json_pack("{si so so so sI}", "count", gpus, "name", arx_json_text(model), "compute_capability",
                   json_sprintf("%d.%d", major, minor), "driver_cuda",
                   json_sprintf("%d.%d", cuda / 1000, cuda % 1000 / 10), "memory_bytes", (json_int_t)bytes);
}

doctor_gpu_query doctor_gpu_ask(void) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return (doctor_gpu_query){-1, -1};
  pid_t child = fork();
  if (child == 0) {
    char text[PIPE_BUF] = ""; /* a pipe delivers this much in one piece */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* A child that hangs in the driver cannot be killed, and must not keep the report's pipe open. */
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    json_dumpb(describe_first_gpu(), text, sizeof text - 1, JSON_ENCODE_ANY);
    _exit(write(ends[1], text, sizeof text) < 0);
  }
  close(ends[1]);
  return (doctor_gpu_query){child, ends[0]};
}

json_t *doctor_gpu_answer(doctor_gpu_query query, uint64_t deadline) {
  char text[PIPE_BUF];
  uint64_t now = arx_now();
  int timeout_ms = query.child > 0 && deadline > now ? (int)((deadline - now) / ARX_MS) : 0;
  bool answered = poll(&(struct pollfd){query.pipe, POLLIN}, 1, timeout_ms) > 0 &&
                  read(query.pipe, text, sizeof text) == sizeof text;
  if (query.pipe >= 0) close(query.pipe);
  if (query.child > 0) {
    kill(query.child, SIGKILL);
    waitpid(query.child, NULL, WNOHANG);
  }
  return answered ? json_loads(text, JSON_DECODE_ANY, NULL) : json_string("the driver did not answer");
}
