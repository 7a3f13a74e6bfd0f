/* From the ranks' measurements of their links to the sizes at which a call changes its plan. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H
#define ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H

#include "fused_kernels/schedule/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's times. A thread that loses its core only ever makes one longer, so each is the best of several.
 */
typedef struct arx_sample {
  uint64_t round_ns;              /* of a small gather */
  uint64_t mib_ns, second_mib_ns; /* to gather blocks of one MiB in all: the two best bursts */
  uint64_t paced_ns;              /* to send one MiB, between stalls; 0 when it saw no such stretch */
  uint64_t port_ns;               /* to send one MiB at the rate that its ports report; 0 if they do not */
} arx_sample;

/* What the thresholds depend on besides the samples. The same on all ranks. */
typedef struct arx_network {
  int world, hops;
  bool tcp;
  bool chooses_one_shot;    /* rather than a setting, or there being only two ranks */
  int sends[ARX_EXCHANGES]; /* of the busiest rank, in a round */
  bool chooses_coding;
} arx_network;

typedef struct arx_speed {
  uint64_t round_ns, mib_ns;
  bool sound; /* if not, a busy host has spoilt a figure, and an estimate stands in its place */
} arx_speed;

/* `samples` has one for each rank. */
arx_speed arx_judge_speed(const arx_network *network, const arx_sample *samples);

/* Sets the members of `tuning` that follow from the speed. */
void arx_fit_tuning(const arx_network *network, const arx_speed *speed, arx_tuning *tuning);

/* For the log. */
void arx_describe_tuning(const arx_tuning *tuning, const arx_speed *speed, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
