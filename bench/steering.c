#include "bench/steering.h"

#include "nccl/tuner_abi.h"

/* A blocking communicator asks its tuner on the caller's thread. */
static arx_choice course = {ARX_AUTO, ARX_AUTO, 0};
static steering outcome = {false, false, ARX_AUTO, ARX_AUTO};

void steer(arx_choice wanted) {
  course = wanted;
  outcome = (steering){false, false, ARX_AUTO, ARX_AUTO};
}

steering steering_outcome(void) { return outcome; }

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
    bool fits = (course.algorithm == ARX_AUTO || course.algorithm == i / protocols) &&
                (course.protocol == ARX_AUTO || course.protocol == i % protocols);
    if (fits && costs[i] >= 0 && (best < 0 || costs[i] < costs[best])) best = i;
  }
  outcome = (steering){true, best < 0, ARX_AUTO, ARX_AUTO};
  if (best < 0) return NCCL_SUCCESS;
  outcome.algorithm = best / protocols;
  outcome.protocol = best % protocols;
  costs[best] = 0;
  *channels = course.channels;
  return NCCL_SUCCESS;
}

static nccl_result destroy(void *context) {
  (void)context;
  return NCCL_SUCCESS;
}

const nccl_tuner_v3 ncclTunerPlugin_v3 = {"arx-bench", init, choose, destroy};
