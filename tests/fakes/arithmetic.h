// The collectives on the CPU, written from the words of <arx/arx.h>. MOCK_FAULT makes rank 1 get them wrong.
#ifndef ARX_TESTS_FAKES_ARITHMETIC_H
#define ARX_TESTS_FAKES_ARITHMETIC_H

#include <arx/arx.h>

#include "tests/fakes/board.h"

namespace arithmetic {

inline size_t Width(arx_dtype dtype) { return dtype == ARX_FP32 ? 4 : 2; }

// Of `total` elements on each rank, sums `count` from `first` on.
void Sum(Board &board, const void *in, size_t total, void *out, size_t first, size_t count, arx_dtype dtype);

void Gather(Board &board, const void *in, void *out, size_t bytes);
void Broadcast(Board &board, const void *in, void *out, size_t bytes, int root);
void AllToAll(Board &board, const void *in, void *out, size_t bytes);
void Finalize(const arx_moe &moe, void *out, bool skips_an_expert = false);
void FinalizeAndScatter(Board &board, const arx_moe &moe, void *out);
void SumAndNormalize(Board &board, const arx_norm &norm, arx_dtype dtype);

}  // namespace arithmetic

#endif
