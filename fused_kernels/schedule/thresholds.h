/* The sizes at which a call changes its plan: one shot or two, its chunks, and coding. They are fixed when
 * the communicator is created, and follow from the latency and the bandwidth of its links.
 *
 * The latency is taken from the number of hops. The bandwidth is the ports' rate, unless the ranks have
 * measured a steady lower one. Neither changes when the host is busy. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H
#define ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H

#include "fused_kernels/schedule/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What one rank has found out, in nanoseconds for a MiB. 0 stands for unknown. */
typedef struct arx_sample {
  uint64_t port_ns;  /* to send it at the rate that the ports report */
  uint64_t send_ns;  /* to send it at the measured pace: see arx_steady_pace */
  uint64_t burst_ns; /* to gather it from every rank, in the fastest burst. A busy host inflates this */
} arx_sample;

/* The median of the times that a MiB took in `count` short intervals, which it sorts. It is 0 if they are too
 * few or too scattered to be believed. */
uint64_t arx_steady_pace(uint64_t *ns_per_mib, size_t count);

/* What the thresholds depend on besides the samples. The same on all ranks. */
typedef struct arx_network {
  int world, hops;
  bool tcp;
  bool chooses_one_shot;    /* false if a setting fixes it, or there are only two ranks */
  int sends[ARX_EXCHANGES]; /* of the busiest rank, in a round */
  bool chooses_coding;
} arx_network;

typedef struct arx_speed {
  uint64_t round_ns; /* of a small gather */
  uint64_t mib_ns;   /* to gather a MiB from every rank */
  bool measured;     /* `mib_ns` comes from a measurement, and not from the ports' rate */
} arx_speed;

/* `samples` has one for each rank. */
arx_speed arx_estimate_speed(const arx_network *network, const arx_sample *samples);

/* Sets the members of `tuning` that follow from the speed. */
void arx_fit_tuning(const arx_network *network, const arx_speed *speed, arx_tuning *tuning);

/* For the log. */
void arx_describe_tuning(const arx_tuning *tuning, const arx_speed *speed, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
