#include "bench/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/settings.h"
#include "bench/libraries.h"
#include "bench/nccl_log.h"

static bool net_is_arx(void) {
  const char *net = getenv("NCCL_NET");
  return net && !strcasecmp(net, "arx");
}

static void use_own_transport(void) {
  if (net_is_arx()) unsetenv("NCCL_NET");
  setenv("NCCL_NET_PLUGIN", "none", 1);
}

/* With NCCL_NET, a plugin that does not load is an error and not a silent fall-back. */
static void use_plugin(void) {
  setenv("NCCL_NET_PLUGIN", library_path("libnccl-net-arx.so"), 1);
  setenv("NCCL_NET_PLUGIN_REF_COUNT", "1", 1);
  setenv("NCCL_NET", "arx", 1);
}

static void use_tuner(const char *mode, const char *table) {
  setenv("NCCL_TUNER_PLUGIN", library_path("libnccl-tuner-arx.so"), 1);
  setenv("ARX_TUNER_MODE", mode, 1);
  setenv("ARX_TUNER_TABLE", table, 1);
}

static void fix_channels(int count) {
  char text[16];
  snprintf(text, sizeof text, "%d", count);
  setenv("NCCL_MIN_NCHANNELS", text, 1);
  setenv("NCCL_MAX_NCHANNELS", text, 1);
}

/* What VLLM_BATCH_INVARIANT=1 sets. */
static void use_vllm_settings(void) {
  static const char *const settings[][2] = {{"NCCL_ALGO", "allreduce:tree"}, {"NCCL_PROTO", "Simple"},
                                            {"NCCL_LAUNCH_MODE", "GROUP"},   {"NCCL_COLLNET_ENABLE", "0"},
                                            {"NCCL_NVLS_ENABLE", "0"},       {"NCCL_P2P_NET_DISABLE", "1"},
                                            {"NCCL_NTHREADS", "1"},          {"NCCL_SOCKET_NTHREADS", "1"}};
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) setenv(settings[i][0], settings[i][1], 1);
  fix_channels(1);
}

void environment_prepare(const worker *self) {
  if (!arx_setting_is_set(ARX_SET_STAGES)) setenv("ARX_LOG", "warn", 0);
  setenv("ARX_LINGER_S", "0", 1); /* workers end together */
  if (self->backend == BACKEND_WIRE || self->backend == BACKEND_ARX) return;
  /* The cap of `arx run` and `arx env` would hold back NCCL's own transport, and every sweep. */
  if (net_is_arx()) unsetenv("NCCL_MAX_NCHANNELS");
  nccl_log_redirect(self->log_path);
  setenv("NCCL_TUNER_PLUGIN", "STATIC_PLUGIN", 1); /* this program's own: see steering.c */
  if (backend_uses_fabric(self->backend))
    use_plugin();
  else
    use_own_transport();
  switch (self->backend) {
    case BACKEND_NCCL_INVARIANT: use_vllm_settings(); break;
    case BACKEND_TUNER: use_tuner("repeatable", ""); break;
    case BACKEND_TUNER_INVARIANT: use_tuner("invariant", ""); break;
    case BACKEND_TABLE:
      use_tuner("repeatable", self->table_path);
      if (self->table_channels) fix_channels(self->table_channels);
      break;
    case BACKEND_INTERPOSER:
      use_tuner("repeatable", "");
      setenv("ARX_STRICT", "1", 1);
      break;
    default: break;
  }
}
