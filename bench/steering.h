/* A tuner inside this program. It lets one communicator run any of NCCL's choices in turn, exactly as a
 * tuner table would ask for them, and it sees what NCCL picks when left alone. */
#ifndef ARX_BENCH_STEERING_H
#define ARX_BENCH_STEERING_H

#include "tuner_plugin/choice.h"

typedef struct steering {
  bool consulted, ruled_out;
  int algorithm, protocol; /* that ran, or ARX_AUTO when unknown */
} steering;

void steer(arx_choice wanted);

/* What happened to the last call since steer(). */
steering steering_outcome(void);

#endif
