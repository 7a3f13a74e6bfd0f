/* Measures a new communicator's links, by ringing its doorbells from the host in a kernel's place. */
#ifndef ARX_FUSED_KERNELS_PROXY_CALIBRATE_H
#define ARX_FUSED_KERNELS_PROXY_CALIBRATE_H

#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

struct arx_engine;

typedef struct arx_speed {
  uint64_t round_ns; /* of a small gather */
  uint64_t mib_ns;   /* to gather blocks of one MiB in all, with the pipeline full */
} arx_speed;

/* The rounds that arx_calibrate uses up. Without `measure` it only sends a block over every flow. */
uint64_t arx_calibration_rounds(arx_exchange exchange, bool measure);

/* Collective. `first` holds each exchange's next round. */
arx_status arx_calibrate(struct arx_engine *engine, const uint64_t *first, bool measure, arx_speed *speed);

/* The size at which one exchange and two take the same time. `sends` are the busiest rank's, per round. */
uint64_t arx_one_shot_limit(const arx_speed *speed, int world, const int *sends);

/* The chunk that takes as long on the wire as an exchange takes to turn round. With ARX_BLOCKS of them in
 * flight the wire never waits, and a larger one only pushes the slots out of the caches. */
uint64_t arx_ample_chunk(const arx_speed *speed);

/* Each figure's median over the ranks. */
arx_speed arx_typical_speed(const arx_speed *speeds, int world);

#ifdef __cplusplus
}
#endif
#endif
