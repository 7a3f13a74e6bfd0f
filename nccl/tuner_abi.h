/* NCCL's tuner interface, versions 3 to 5. Every release from 2.22 to 2.32 loads one of them. */
#ifndef ARX_NCCL_TUNER_ABI_H
#define ARX_NCCL_TUNER_ABI_H

#include <stddef.h>
#include <stdint.h>

#include "nccl/common.h"

enum { NCCL_TREE = 0, NCCL_RING = 1, NCCL_PAT = 6 };

/* `costs` is one flat array, [algorithm][protocol], although NCCL declares it as float **. */
typedef struct nccl_tuner_v3 {
  const char *name;
  nccl_result (*init)(size_t ranks, size_t nodes, nccl_logger logger, void **context);
  nccl_result (*choose)(void *context, int collective, size_t bytes, int pipelined, float *costs,
                        int algorithms, int protocols, int *channels);
  nccl_result (*destroy)(void *context);
} nccl_tuner_v3;

/* Like version 3, but NCCL also says whether a call's buffers are registered. */
typedef struct nccl_tuner_v4 {
  const char *name;
  nccl_result (*init)(size_t ranks, size_t nodes, nccl_logger logger, void **context);
  nccl_result (*choose)(void *context, int collective, size_t bytes, int pipelined, float *costs,
                        int algorithms, int protocols, int registered, int *channels);
  nccl_result (*destroy)(void *context);
} nccl_tuner_v4;

typedef struct nccl_tuner_v5 {
  const char *name;
  nccl_result (*init)(void **context, uint64_t comm_id, size_t ranks, size_t nodes, nccl_logger logger,
                      void *nvlink_domains, void *constants);
  nccl_result (*choose)(void *context, int collective, size_t bytes, int pipelined, float *costs,
                        int algorithms, int protocols, int registered, int *channels);
  nccl_result (*finalize)(void *context);
} nccl_tuner_v5;

NCCL_PIN_SIZE(nccl_tuner_v3, 32);
NCCL_PIN(nccl_tuner_v3, choose, 16);
NCCL_PIN(nccl_tuner_v3, destroy, 24);
NCCL_PIN_SIZE(nccl_tuner_v4, 32);
NCCL_PIN(nccl_tuner_v4, choose, 16);
NCCL_PIN(nccl_tuner_v4, destroy, 24);
NCCL_PIN_SIZE(nccl_tuner_v5, 32);
NCCL_PIN(nccl_tuner_v5, choose, 16);
NCCL_PIN(nccl_tuner_v5, finalize, 24);

#endif
