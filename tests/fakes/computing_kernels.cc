// arx's C API from its header's words, on the CPU. A call takes 10 us, and 1 more for each 4 KB.
#include <arx/arx.h>

#include <array>
#include <cmath>
#include <vector>

#include "bench/pattern.h"
#include "tests/fakes/board.h"
#include "tests/fakes/world.h"

struct arx_comm : Board {
  using Board::Board;
};

namespace {

size_t Width(arx_dtype dtype) { return dtype == ARX_FP32 ? 4 : 2; }
double Cost(size_t bytes) { return 10 + static_cast<double>(bytes) / 4000; }

float Get(arx_dtype dtype, const void *data, size_t i) {
  return decode(static_cast<element>(dtype), load_element(static_cast<element>(dtype), data, i));
}

void Put(arx_dtype dtype, void *data, size_t i, float value) {
  store_element(static_cast<element>(dtype), data, i, encode(static_cast<element>(dtype), value));
}

// Of `total` elements on each rank, sums `count` from `first` on.
void Sum(arx_comm *comm, const void *in, size_t total, void *out, size_t first, size_t count,
         arx_dtype dtype) {
  const bool reversed = Suffers(comm->rank, "reversed-sum");
  comm->Show(in, total * Width(dtype));
  for (size_t i = 0; i < count; i++) {
    float sum = 0;
    for (int r = 0; r < comm->world; r++)
      sum += Get(dtype, comm->Of(reversed ? comm->world - 1 - r : r), first + i);
    Put(dtype, out, i, sum);
  }
}

void Finalize(const arx_moe &moe, void *out, bool takes_all) {
  for (size_t t = 0; t < moe.tokens; t++)
    for (size_t c = 0; c < moe.hidden; c++) {
      float sum = Get(ARX_BF16, moe.shared, t * moe.hidden + c);
      for (size_t k = 0; k < (takes_all ? moe.topk : moe.topk - 1); k++) {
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

void Normalize(const arx_norm &norm, arx_dtype dtype, float error) {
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

}  // namespace

const char *arx_last_error() { return "the mock has no error"; }
void arx_comm_abort(arx_comm * /*comm*/) {}
arx_status arx_comm_status(const arx_comm * /*comm*/) { return ARX_OK; }

arx_status arx_comm_create(int rank, int world, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm) {
  std::array<char, 64> name{};
  std::vector<char> names(name.size() * world);
  Board::NewName().copy(name.data(), name.size() - 1);
  bootstrap(context, name.data(), names.data(), name.size());
  *comm = new arx_comm(names.data(), rank, world);
  return ARX_OK;
}

arx_status arx_comm_destroy(arx_comm *comm) {
  delete comm;
  return ARX_OK;
}

arx_status arx_comm_get_info(const arx_comm *comm, arx_comm_info *info) {
  *info = {comm->rank, comm->world, 1, 0, 1 << 20, 0};
  return ARX_OK;
}

arx_status arx_all_reduce(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                          arx_op /*op*/, arx_stream stream) {
  stream->Submit(Cost(count * Width(dtype)), [=] { Sum(comm, in, count, out, 0, count, dtype); });
  return ARX_OK;
}

arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                              arx_op /*op*/, arx_stream stream) {
  const size_t total = count * comm->world;
  stream->Submit(Cost(total * Width(dtype)),
                 [=] { Sum(comm, in, total, out, count * comm->rank, count, dtype); });
  return ARX_OK;
}

arx_status arx_all_gather(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  stream->Submit(Cost(bytes * comm->world), [=] {
    comm->Show(in, bytes);
    for (int r = Suffers(comm->rank, "sloppy") ? 1 : 0; r < comm->world; r++)
      memcpy(static_cast<char *>(out) + bytes * r, comm->Of(r), bytes);
  });
  return ARX_OK;
}

// At 900 GB/s.
arx_status arx_moe_finalize(arx_comm * /*comm*/, const arx_moe *moe, void *out, arx_stream stream) {
  stream->Submit(static_cast<double>(2 * moe->tokens * moe->hidden * (moe->topk + 2)) / 9e5,
                 [=, copy = *moe] { Finalize(copy, out, true); });
  return ARX_OK;
}

arx_status arx_moe_finalize_reduce_scatter(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  const size_t total = moe->padded_tokens * moe->hidden, count = total / comm->world;
  stream->Submit(Cost(2 * total), [=, copy = *moe] {
    std::vector<uint16_t> rows(total);
    Finalize(copy, rows.data(), !Suffers(comm->rank, "sloppy"));
    Sum(comm, rows.data(), total, out, count * comm->rank, count, ARX_BF16);
  });
  return ARX_OK;
}

arx_status arx_all_reduce_rms_norm(arx_comm *comm, const arx_norm *norm, arx_dtype dtype, arx_stream stream) {
  const size_t count = norm->rows * norm->hidden;
  stream->Submit(Cost(count * Width(dtype)) + 2, [=, copy = *norm] {
    Sum(comm, copy.in, count, copy.out, 0, count, dtype);
    Normalize(copy, dtype, Suffers(comm->rank, "sloppy") ? 1.03F : 1);
  });
  return ARX_OK;
}
