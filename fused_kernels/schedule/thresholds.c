#include "fused_kernels/schedule/thresholds.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

#include "base/error.h"
#include "base/median.h"

enum {
  /* The kernel's share of an exchange's latency: a fence, a flag and a read of the slot. */
  KERNEL_TURN_NS = 4000,
  /* The time that compression adds to an exchange for each peer, since a warp decodes the peers' tiles in
   * turn. Measured on an H200. */
  CODING_NS = 3000,
  /* What a round of a large call costs its block at any size, in fences and first reads. Measured on an H100.
   */
  ROUND_NS = 20000,
  /* The time that one block takes to code a MiB, and to decode and sum a peer's. Measured on an H100. */
  BLOCK_MIB_NS = 430000,
  MIN_BUSY_BLOCKS = 6, /* each has one round in flight */
  CODING_SAVES_PERCENT = 28,
  MIN_CODED_SHARD = 8 << 10, /* below this, padding the last tile can cost half of the saving */
  MIN_ONE_SHOT = 4 << 10,
  MIN_USEFUL_CHUNK = 32 << 10,
  MAX_THRESHOLD = 1 << 20,
  /* The usual latency of a small gather, for each hop. */
  RDMA_HOP_NS = 6000,
  TCP_HOP_NS = 60000,
  MIN_INTERVALS = 4,
};

uint64_t arx_steady_pace(uint64_t *ns_per_mib, size_t count) {
  if (count < MIN_INTERVALS) return 0;
  uint64_t median = arx_median(ns_per_mib, count);
  size_t close = 0;
  for (size_t i = 0; i < count; i++)
    close += 2 * ns_per_mib[i] <= 3 * median && 2 * median <= 3 * ns_per_mib[i];
  return 2 * close > count ? median : 0;
}

/* The median of the arx_sample field at offset `member`, over the ranks where it is not 0; otherwise 0. */
static uint64_t median_over_ranks(const arx_sample *samples, int world, size_t member) {
  uint64_t values[ARX_MAX_RANKS];
  size_t count = 0;
  for (int rank = 0; rank < world; rank++) {
    values[count] = *(const uint64_t *)((const char *)&samples[rank] + member);
    count += values[count] != 0;
  }
  return count ? arx_median(values, count) : 0;
}

arx_speed arx_estimate_speed(const arx_network *network, const arx_sample *samples) {
#define MEDIAN(member) median_over_ranks(samples, network->world, offsetof(arx_sample, member))
  uint64_t hops = (uint64_t)network->hops, sends = (uint64_t)network->sends[ARX_GATHER];
  uint64_t at_port_rate = sends * MEDIAN(port_ns), at_pace = sends * MEDIAN(send_ns),
           burst = MEDIAN(burst_ns);
#undef MEDIAN
  /* A TCP link reports no rate, and its sends complete in batches, so only the bursts' times are usable. */
  if (network->tcp) return (arx_speed){hops * TCP_HOP_NS, burst, true};
  /* Take the faster of the two measurements, but never a speed above the ports' rate. */
  uint64_t measured = arx_min(at_pace, burst);
  return (arx_speed){hops * RDMA_HOP_NS, arx_max(measured, at_port_rate), measured > at_port_rate};
}

/* The size at which one exchange and two take the same time. Say each of N ranks makes g sends in a gather
 * and s in a scatter. For S bytes, one shot then sends g x S. Two shots send only (g + s) x S / N, but wait
 * for a second exchange. */
static uint64_t one_shot_limit(const arx_network *network, const arx_speed *speed) {
  const int *sends = network->sends;
  double saved_share =
      1 - (double)(sends[ARX_GATHER] + sends[ARX_SCATTER]) / (network->world * sends[ARX_GATHER]);
  double saved_ns_per_byte = saved_share * (double)speed->mib_ns / (1 << 20);
  double exchange_ns = (double)(speed->round_ns + KERNEL_TURN_NS);
  if (exchange_ns >= saved_ns_per_byte * MAX_THRESHOLD) return MAX_THRESHOLD;
  return arx_max(MIN_ONE_SHOT, arx_round_up((uint64_t)(exchange_ns / saved_ns_per_byte), 1 << 10));
}

/* The chunk whose time on the wire equals an exchange's latency, or what a round costs its block. With
 * ARX_MAX_BLOCKS such chunks in flight the wire is never idle, and larger ones only push the slots out of the
 * caches. */
static uint64_t max_useful_chunk(const arx_speed *speed) {
  uint64_t chunk = MIN_USEFUL_CHUNK;
  while (chunk < MAX_THRESHOLD &&
         (chunk * speed->mib_ns >> 20) < arx_max(ROUND_NS, speed->round_ns + KERNEL_TURN_NS))
    chunk *= 2;
  return chunk;
}

/* The shard size at which coding saves as much time on the wire as it costs. */
static uint64_t min_coded_shard(const arx_network *network, const arx_speed *speed) {
  uint64_t saved_ns_per_mib = arx_max(1, speed->mib_ns * CODING_SAVES_PERCENT / 100);
  uint64_t coding_ns = (uint64_t)CODING_NS * (uint64_t)(network->world - 1);
  return arx_max(MIN_CODED_SHARD, arx_round_up((coding_ns << 20) / saved_ns_per_mib, 1 << 10));
}

/* The size at which a broadcast takes as long either way. Sent directly, the root's bytes cross its links as
 * often as a rank's do in a gather. In a chain they cross once, but each further rank adds a hop for a chunk.
 */
static uint64_t direct_broadcast_limit(const arx_network *network, const arx_speed *speed) {
  uint64_t once_ns_per_mib = speed->mib_ns / (uint64_t)network->sends[ARX_GATHER];
  uint64_t hop_ns = speed->round_ns / (uint64_t)network->hops + (ARX_SMALLEST_CHUNK * once_ns_per_mib >> 20);
  return ((uint64_t)(network->world - 2) * hop_ns << 20) / arx_max(1, speed->mib_ns - once_ns_per_mib);
}

/* Enough blocks to work twice as fast as the links, since they also wait. */
static uint64_t busy_blocks(const arx_network *network, const arx_speed *speed) {
  uint64_t work_ns = UINT64_C(2) * BLOCK_MIB_NS * (uint64_t)(network->world - 1);
  uint64_t wire_ns = arx_max(1, speed->mib_ns * (100 - CODING_SAVES_PERCENT) / 100);
  return arx_max(MIN_BUSY_BLOCKS, arx_divide_up(work_ns, wire_ns));
}

void arx_fit_tuning(const arx_network *network, const arx_speed *speed, arx_tuning *tuning) {
  tuning->max_useful_chunk = max_useful_chunk(speed);
  tuning->busy_blocks = busy_blocks(network, speed);
  tuning->direct_broadcast_bytes = direct_broadcast_limit(network, speed);
  if (network->chooses_coding) tuning->min_coded_shard = min_coded_shard(network, speed);
  if (network->chooses_one_shot) tuning->one_shot_bytes = one_shot_limit(network, speed);
}

void arx_describe_tuning(const arx_tuning *tuning, const arx_speed *speed, char *text, size_t capacity) {
  snprintf(text, capacity, "chunks up to %" PRIu64 " KiB, ", arx_max_chunk(tuning) >> 10);
  if (tuning->min_coded_shard)
    arx_append(text, capacity, "shards coded from %" PRIu64 " KiB, ", tuning->min_coded_shard >> 10);
  if (tuning->one_shot_bytes == ARX_MAX_CALL_BYTES) {
    arx_append(text, capacity, "one shot at every size");
  } else {
    arx_append(text, capacity, "one shot up to %" PRIu64 " KiB", tuning->one_shot_bytes >> 10);
  }
  if (!speed->round_ns) return;
  arx_append(text, capacity, " (for gathers of %" PRIu64 " ns, and %" PRIu64 " ns a MiB %s)", speed->round_ns,
             speed->mib_ns, speed->measured ? "as measured" : "at the ports' rate");
}
