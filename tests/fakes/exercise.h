// One float sum and one integer sum, through whichever NCCL the functions belong to. Prints who did them.
#ifndef ARX_TESTS_FAKES_EXERCISE_H
#define ARX_TESTS_FAKES_EXERCISE_H

#include <cstdio>

#include "tests/fakes/world.h"

static void exercise(decltype(ncclGetVersion) *get_version, decltype(ncclCommInitRank) *create,
                     decltype(ncclAllReduce) *all_reduce, decltype(ncclCommDestroy) *destroy) {
  int version = 0;
  nccl_comm comm = nullptr;
  mock::reset();
  if (nccl_result result = get_version(&version)) {
    std::printf("error %d\n", result);
    return;
  }
  std::printf("version %d\n", version);
  if (create(&comm, 4, {}, 0)) return;
  for (const int type : {NCCL_TYPE_F32, NCCL_TYPE_I32})
    all_reduce(&version, &version, 1, type, NCCL_OP_SUM, comm, mock::new_stream());
  destroy(comm);
  for (const std::string &launch : mock::world().launches) std::puts(launch.c_str());
}

#endif
