// Stands for PyTorch's library: it is linked to NCCL, and calls it by name.
#include "tests/fakes/exercise.h"

extern "C" void run_framework() {
  exercise(ncclGetVersion, ncclCommInitRank, ncclAllReduce, ncclCommDestroy);
}
