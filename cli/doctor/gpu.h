/* The GPU, as its driver describes it. A child process asks, since a faulty driver can hang or crash. */
#ifndef ARX_CLI_DOCTOR_GPU_H
#define ARX_CLI_DOCTOR_GPU_H

#include <stdint.h>
#include <sys/types.h>

typedef struct doctor_gpu {
  int count;              /* the rest describes the first */
  int major, minor, cuda; /* compute capability; the driver's CUDA version, as in 13000 */
  uint64_t memory_bytes;
  char name[128];
  char why_none[256];
} doctor_gpu;

typedef struct doctor_gpu_query {
  pid_t child;
  int pipe;
} doctor_gpu_query;

/* Call it before the process has a second thread. */
doctor_gpu_query doctor_gpu_ask(void);
doctor_gpu doctor_gpu_answer(doctor_gpu_query query, uint64_t deadline);

#endif
