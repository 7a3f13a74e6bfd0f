/* What a worker finds out besides times. All are collective, and write to the journal. */
#ifndef ARX_BENCH_STUDIES_H
#define ARX_BENCH_STUDIES_H

#include "bench/libraries.h"
#include "bench/worker.h"

/* Hops and lanes, from a fabric that is running. */
void survey_links(const fabric_api *fabric, const team *ranks, layout *links);

/* The links, and what a box can send while it also receives. Needs no GPU. */
void study_wire(const worker *self);

void study_ring(const worker *self);
void study_determinism(const worker *self);

#endif
