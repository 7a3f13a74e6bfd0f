/* All that the benchmark needs of a GPU, on one stream. On a failure these call die(). */
#ifndef ARX_BENCH_GPU_H
#define ARX_BENCH_GPU_H

#include "bench/pattern.h"

typedef struct gpu_report {
  char name[96];
  int multiprocessors, driver_version, runtime_version;
} gpu_report;

typedef struct gpu_graph gpu_graph;

gpu_report gpu_open(int local_rank);
arx_stream gpu_stream(void);

/* Sleeps until the stream is empty, so that the CPU core is free for the threads that move the data. */
void gpu_wait(void);

void *gpu_allocate(size_t bytes);
void gpu_free(void *data);
void gpu_copy(void *to, const void *from, size_t bytes);
void gpu_upload(void *to, const void *from, size_t bytes);
void gpu_poison(void *data, size_t bytes); /* fills `data` with NaN */

void gpu_fill(void *data, uint64_t count, const pattern *with);
check_result gpu_check(const void *data, uint64_t count, const pattern *against); /* waits for the stream */

/* Events are numbered from 0 to MAX_REPEATS. gpu_elapsed_us is the time from `event` to `event` + 1; call
 * gpu_wait before it. */
void gpu_record_event(int event);
double gpu_elapsed_us(int event);

void gpu_begin_capture(void);
gpu_graph *gpu_end_capture(void);
void gpu_replay(gpu_graph *graph);
void gpu_free_graph(gpu_graph *graph);

#endif
