/* An NCCL tuner built into this program. It lets one communicator run any algorithm, protocol and channel
 * count in turn, exactly as a tuner table would ask for them. It also records what NCCL picks when left
 * alone. */
#include <dlfcn.h>

#include "bench/worker.h"

/* These need no lock, since a blocking communicator asks its tuner on the caller's thread. */
static arx_choice forced = {ARX_AUTO, ARX_AUTO, 0};
struct last_tuning last_tuning = {false, false, ARX_AUTO, ARX_AUTO};

void force_choice(arx_choice wanted) {
  forced = wanted;
  last_tuning = (struct last_tuning){false, false, ARX_AUTO, ARX_AUTO};
}

static nccl_result init(size_t ranks, size_t nodes, nccl_logger logger, void **context) {
  (void)ranks, (void)nodes, (void)logger;
  *context = NULL;
  return NCCL_SUCCESS;
}

static nccl_result choose(void *context, int collective, size_t bytes, int pipelined, float *costs,
                          int algorithms, int protocols, int *channels) {
  (void)context, (void)collective, (void)bytes, (void)pipelined;
  int best = -1;
  for (int i = 0; i < algorithms * protocols; i++) {
    bool fits = (forced.algorithm == ARX_AUTO || forced.algorithm == i / protocols) &&
                (forced.protocol == ARX_AUTO || forced.protocol == i % protocols);
    if (fits && costs[i] >= 0 && (best < 0 || costs[i] < costs[best])) best = i;
  }
  last_tuning = (struct last_tuning){true, best < 0, ARX_AUTO, ARX_AUTO};
  if (best < 0) return NCCL_SUCCESS;
  last_tuning.algorithm = best / protocols;
  last_tuning.protocol = best % protocols;
  costs[best] = 0;
  *channels = forced.channels;
  return NCCL_SUCCESS;
}

/* The tuner in arx's net plugin, if that is loaded. In a real job it adjusts NCCL's costs, but this
 * program's tuner displaces it. So choose_v5 calls it first, and "auto" then picks what a job would get. */
static const nccl_tuner_v5 *net;

static nccl_result init_v5(void **context, uint64_t comm_id, size_t ranks, size_t nodes, nccl_logger logger,
                           void *nvlink_domains, void *constants) {
  void *plugin = net ? NULL : dlopen("libnccl-net-arx.so", RTLD_NOW | RTLD_NOLOAD);
  if (plugin) net = dlsym(plugin, "ncclTunerPlugin_v5");
  *context = NULL;
  return net ? net->init(context, comm_id, ranks, nodes, logger, nvlink_domains, constants) : NCCL_SUCCESS;
}

static nccl_result choose_v5(void *context, int collective, size_t bytes, int pipelined, float *costs,
                             int algorithms, int protocols, int registered, int *channels) {
  const nccl_result status = context ? net->choose(context, collective, bytes, pipelined, costs, algorithms,
                                                   protocols, registered, channels)
                                     : NCCL_SUCCESS;
  return status ? status : choose(NULL, collective, bytes, pipelined, costs, algorithms, protocols, channels);
}

static nccl_result finalize(void *context) { return context ? net->finalize(context) : NCCL_SUCCESS; }

const nccl_tuner_v3 ncclTunerPlugin_v3 = {"arx-bench", init, choose, finalize};
const nccl_tuner_v5 ncclTunerPlugin_v5 = {"arx-bench", init_v5, choose_v5, finalize};
