#include "tests/fakes/arithmetic.h"

#include <cmath>
#include <vector>

#include "bench/pattern.h"

namespace arithmetic {
namespace {

float Get(arx_dtype dtype, const void *data, size_t i) {
  return decode(static_cast<element>(dtype), load_element(static_cast<element>(dtype), data, i));
}

void Put(arx_dtype dtype, void *data, size_t i, float value) {
  store_element(static_cast<element>(dtype), data, i, encode(static_cast<element>(dtype), value));
}

}  // namespace

void Sum(Board &board, const void *in, size_t total, void *out, size_t first, size_t count, arx_dtype dtype) {
  const bool reversed = Suffers(board.rank, "reversed-sum");
  board.Show(in, total * Width(dtype));
  for (size_t i = 0; i < count; i++) {
    float sum = 0;
    for (int r = 0; r < board.world; r++)
      sum += Get(dtype, board.Of(reversed ? board.world - 1 - r : r), first + i);
    Put(dtype, out, i, sum);
  }
}

void Finalize(const arx_moe &moe, void *out, bool skips_an_expert) {
  for (size_t t = 0; t < moe.tokens; t++)
    for (size_t c = 0; c < moe.hidden; c++) {
      float sum = Get(ARX_BF16, moe.shared, t * moe.hidden + c);
      for (size_t k = 0; k < moe.topk - skips_an_expert; k++) {
        const size_t row = moe.pos[t * moe.topk + k], at = row * moe.hidden + c;
        const float weight = moe.weights[t * moe.topk + k];
        sum = moe.scales == nullptr
                  ? std::fma(weight, Get(ARX_BF16, moe.experts, at), sum)
                  : std::fma(weight * moe.scales[row * (moe.hidden / 128) + c / 128],
                             decode(ELEMENT_FP8, load_element(ELEMENT_FP8, moe.experts, at)), sum);
      }
      Put(ARX_BF16, out, t * moe.hidden + c, sum);
    }
}

void SumAndNormalize(Board &board, const arx_norm &norm, arx_dtype dtype) {
  const float error = Suffers(board.rank, "sloppy") ? 1.03F : 1;
  Sum(board, norm.in, norm.rows * norm.hidden, norm.out, 0, norm.rows * norm.hidden, dtype);
  for (size_t first = 0; first < norm.rows * norm.hidden; first += norm.hidden) {
    float squares = 0;
    for (size_t i = first; i < first + norm.hidden; i++) {
      Put(dtype, norm.residual_out, i, Get(dtype, norm.out, i) + Get(dtype, norm.residual, i));
      squares += Get(dtype, norm.residual_out, i) * Get(dtype, norm.residual_out, i);
    }
    const float rms = error * std::sqrt(squares / static_cast<float>(norm.hidden) + norm.epsilon);
    for (size_t c = 0; c < norm.hidden; c++)
      Put(dtype, norm.out, first + c,
          Get(dtype, norm.residual_out, first + c) / rms * Get(dtype, norm.weight, c));
  }
}

void Gather(Board &board, const void *in, void *out, size_t bytes) {
  board.Show(in, bytes);
  for (int r = Suffers(board.rank, "sloppy") ? 1 : 0; r < board.world; r++)
    memcpy(static_cast<char *>(out) + bytes * r, board.Of(r), bytes);
}

void Broadcast(Board &board, const void *in, void *out, size_t bytes, int root) {
  board.Show(board.rank == root ? in : "", board.rank == root ? bytes : 0);
  memcpy(out, board.Of(Suffers(board.rank, "sloppy") ? (root + 1) % board.world : root), bytes);
}

void AllToAll(Board &board, const void *in, void *out, size_t bytes) {
  const size_t own = Suffers(board.rank, "sloppy") ? 0 : bytes * board.rank;
  board.Show(in, bytes * board.world);
  for (int r = 0; r < board.world; r++)
    memcpy(static_cast<char *>(out) + bytes * r, board.Of(r) + own, bytes);
}

void FinalizeAndScatter(Board &board, const arx_moe &moe, void *out) {
  const size_t total = moe.padded_tokens * moe.hidden, count = total / board.world;
  std::vector<uint16_t> rows(total);
  Finalize(moe, rows.data(), Suffers(board.rank, "sloppy"));
  Sum(board, rows.data(), total, out, count * board.rank, count, ARX_BF16);
}

}  // namespace arithmetic
