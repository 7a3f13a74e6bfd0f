/* Sets the environment variables that select a worker's back end. */
#include <dlfcn.h>
#include <strings.h>

#include "base/settings.h"
#include "bench/worker.h"
#include "cli/environment.h"
#include "cli/report/report.h"

void *open_arx_library(const char *name) {
  char path[PATH_MAX];
  arx_error error;
  if (arx_beside_program(arx_format(ARX_BIN_TO_LIB "/%s", name).text, path, &error))
    die("%s; install arx again, built with CUDA", error.text);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) die("%s", dlerror());
  return library;
}

static void fix_channels(int count) {
  setenv("NCCL_MIN_NCHANNELS", arx_format("%d", count).text, 1);
  setenv("NCCL_MAX_NCHANNELS", arx_format("%d", count).text, 1);
}

/* Sets the NCCL variables that vLLM sets under VLLM_BATCH_INVARIANT=1. */
static void use_vllm_settings(void) {
  static char *const settings[] = {"NCCL_ALGO=ring,tree;allreduce:tree",
                                   "NCCL_PROTO=Simple",
                                   "NCCL_LAUNCH_MODE=GROUP",
                                   "NCCL_COLLNET_ENABLE=0",
                                   "NCCL_NVLS_ENABLE=0",
                                   "NCCL_P2P_NET_DISABLE=1",
                                   "NCCL_NTHREADS=1",
                                   "NCCL_SOCKET_NTHREADS=1"};
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) putenv(settings[i]);
  fix_channels(1);
}

/* Unsets the user's variables that would select a back end. NCCL_NET=arx means that the benchmark was
 * started under `arx run`. Then the channel limits are unset too, or they would slow the back end `nccl` and
 * restrict every sweep. */
static void clear_selection(void) {
  const char *net = getenv("NCCL_NET");
  if (net && !strcasecmp(net, "arx")) {
    unsetenv("NCCL_NET");
    unsetenv("NCCL_MIN_NCHANNELS");
    unsetenv("NCCL_MAX_NCHANNELS");
  }
  unsetenv("NCCL_TUNER_PLUGIN");
  unsetenv("ARX_TUNER_TABLE");
  unsetenv("ARX_STRICT");
}

/* If `file` has no path, loads it now, so that NCCL's dlopen later finds the plugin by name. Changing
 * LD_LIBRARY_PATH would not help, since the loader reads it only when the process starts. */
static void load_plugin(const char *file) {
  if (file && !strchr(file, '/')) open_arx_library(file);
}

static void use_arx_run(void) {
  const arx_launch_options launch = {
      .plugins_only = worker.backend != BACKEND_INTERPOSER,
      .strict = worker.backend == BACKEND_INTERPOSER,
      .own_tuner = worker.backend == BACKEND_PLUGIN,
      .tuner_mode = worker.backend == BACKEND_TUNER_INVARIANT ? "invariant" : "repeatable"};
  arx_variables variables;
  arx_error error;
  if (worker.table_path[0]) setenv("ARX_TUNER_TABLE", worker.table_path, 1);
  if (worker.table_channels) fix_channels(worker.table_channels);
  if (arx_set_environment(&launch, &variables, &error)) die("%s", error.text);
  load_plugin(getenv("NCCL_NET_PLUGIN"));
  load_plugin(getenv("NCCL_TUNER_PLUGIN"));
}

void environment_prepare(void) {
  /* Log only warnings by default, unless that would hide the timings that ARX_STAGES asks for. */
  if (!arx_setting_is_set(ARX_SET_STAGES)) setenv("ARX_LOG", "warn", 0);
  setenv("ARX_LINGER_S", "0", 1);     /* workers end together, so none need stay as a relay */
  setenv("ARX_LAN_FAILOVER", "0", 1); /* or the LAN's times would pass for the cables' */
  if (worker.backend == BACKEND_WIRE || worker.backend == BACKEND_ARX) return;
  clear_selection();
  nccl_log_redirect(worker.log_path);
  if (backend_uses_fabric(worker.backend))
    use_arx_run();
  else
    setenv("NCCL_NET_PLUGIN", "none", 1);
  setenv("NCCL_TUNER_PLUGIN", "STATIC_PLUGIN", 0); /* unless set above: the tuner in sweep_tuner.c */
  if (worker.backend == BACKEND_NCCL_INVARIANT) use_vllm_settings();
}
