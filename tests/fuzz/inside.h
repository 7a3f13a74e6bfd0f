/* What the targets need of headers that C++ cannot include. */
#ifndef ARX_TESTS_FUZZ_INSIDE_H
#define ARX_TESTS_FUZZ_INSIDE_H

#include "transport/instance.h"

#ifdef __cplusplus
extern "C" {
#endif

arx_host *fuzz_host(arx_fabric *f);

/* If the bytes are this rank's note, makes them another rank's. */
void fuzz_set_rank(void *data, size_t bytes, int rank, const uint8_t *hops);

struct job_plan;
void fuzz_read_boxes(struct job_plan *plan); /* as the supervisor does, while the command runs */
void fuzz_join_team(int rank, int world);    /* as `arx bench` does */

#ifdef __cplusplus
}
#endif
#endif
