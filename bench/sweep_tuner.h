/* A tuner inside this program. It lets one communicator run any of NCCL's choices in turn, exactly as a
 * tuner table would ask for them, and it sees what NCCL picks when left alone. */
#ifndef ARX_BENCH_SWEEP_TUNER_H
#define ARX_BENCH_SWEEP_TUNER_H

#include "tuner_plugin/choice.h"

typedef struct choice_outcome {
  bool consulted, ruled_out;
  int algorithm, protocol; /* that ran, or ARX_AUTO when unknown */
} choice_outcome;

void force_choice(arx_choice wanted);

/* What happened to the last call since force_choice(). */
choice_outcome forced_choice_outcome(void);

#endif
