/* The sizes at which a call changes its plan: one exchange ("shot") or two, the chunk size, and compression
 * ("coding"). They are fixed when the communicator is created, from the latency and bandwidth of its links.
 *
 * The latency is taken from the number of hops. Over RDMA, the bandwidth is the ports' rate, unless the ranks
 * have measured a steady lower rate, so a busy machine does not change it. Over TCP, the bandwidth comes from
 * timed bursts of gathers (proxy/probe.c). */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H
#define ARX_FUSED_KERNELS_SCHEDULE_THRESHOLDS_H

#include "fused_kernels/schedule/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's times for a MiB, in nanoseconds. 0 stands for unknown. */
typedef struct arx_sample {
  uint64_t port_ns;  /* to send a MiB at the rate that the ports report */
  uint64_t send_ns;  /* to send a MiB at the measured pace: see arx_steady_pace */
  uint64_t burst_ns; /* to gather a MiB from every rank, in the fastest burst; a busy CPU inflates this */
} arx_sample;

/* Returns the median of the `count` times in `ns_per_mib`, or 0 if the times are too few or too scattered to
 * be believed. Sorts the array. */
uint64_t arx_steady_pace(uint64_t *ns_per_mib, size_t count);

/* What the thresholds depend on besides the samples. The same on all ranks. */
typedef struct arx_network {
  int world, hops;
  bool tcp;
  bool chooses_one_shot; /* false if ARX_ONE_SHOT_KB is set, or with fewer than three ranks */
  int sends[2];          /* how many sends the busiest rank makes in a GATHER, and in a SCATTER */
  bool chooses_coding;   /* ARX_CODING is auto */
} arx_network;

typedef struct arx_speed {
  uint64_t round_ns; /* the latency of a small gather */
  uint64_t mib_ns;   /* the time to gather a MiB from every rank */
  bool measured;     /* `mib_ns` comes from a measurement, and not from the ports' rate */
} arx_speed;

/* Estimates the links' speed. `samples` has one entry for each rank. */
arx_speed arx_estimate_speed(const arx_network *network, const arx_sample *samples);

/* Sets the fields of `tuning` that depend on the speed. */
void arx_fit_tuning(const arx_network *network, const arx_speed *speed, arx_tuning *tuning);

/* Writes the thresholds, and the speed that they come from, as text for the log. */
void arx_describe_tuning(const arx_tuning *tuning, const arx_speed *speed, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
