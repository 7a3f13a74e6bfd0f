/* Test data, computed from each element's position, and the results that the data must give. This file
 * compiles for the GPU and for the CPU. Checks need no communication, since a rank can compute any rank's
 * input. */
#ifndef ARX_BENCH_PATTERN_H
#define ARX_BENCH_PATTERN_H

#include <arx/arx.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "bench/scramble.h"

#define NORM_EPSILON 1e-6F

/* An element's type. The first three have the values of arx_dtype. */
typedef enum element { ELEMENT_BF16, ELEMENT_FP16, ELEMENT_FP32, ELEMENT_FP8, ELEMENT_INT32 } element;

typedef enum pattern_kind {
  PATTERN_INPUT,     /* the input of `rank` */
  PATTERN_SUM,       /* the sum of all ranks' inputs, by the sum rule (docs/bits.md) */
  PATTERN_GATHERED,  /* all ranks' inputs in rank order, `shard` elements of each */
  PATTERN_EXCHANGED, /* part `rank` of each rank's input, in rank order */
  PATTERN_EXPERTS,   /* this and the next four are the inputs of the MoE finalize (arx_moe) */
  PATTERN_SCALES,
  PATTERN_POSITIONS,
  PATTERN_WEIGHTS,
  PATTERN_SHARED,
  PATTERN_FINALIZED,     /* the output of the MoE finalize on `rank` */
  PATTERN_FINALIZED_SUM, /* the sum of PATTERN_FINALIZED over all ranks */
  PATTERN_RESIDUAL,      /* this and the rest are the inputs and outputs of the fused norm (arx_norm) */
  PATTERN_GAIN,          /* the norm's weight */
  PATTERN_RESIDUAL_SUM,  /* PATTERN_SUM plus PATTERN_RESIDUAL */
  PATTERN_ROW_SCALES,    /* 1 / RMS of each row of `rows` */
  PATTERN_NORMED,        /* `rows` x `row_scales` x the gain */
} pattern_kind;

/* The values of --data. The MoE finalize and its baseline copy ignore --data, and report DATA_OWN. */
typedef enum data_kind {
  DATA_CANCELLING,
  DATA_NORMAL,
  DATA_NOISE,
  DATA_WIDENED,
  DATA_FILE,
  DATA_OWN
} data_kind;

typedef struct pattern {
  pattern_kind kind;
  element type, row_type; /* the types of the buffer's elements, and of those in `rows` */
  int rank, world;
  uint64_t seed;
  uint64_t first;                            /* the position of the buffer's first element */
  uint64_t shard, hidden, topk, expert_rows; /* shard: elements in a rank's part; the rest as in arx_moe */
  bool fp8;                                  /* the expert rows are FP8 */
  bool any_order;                            /* a sum may be rounded at each addition, in any order */
  const void *rows;                          /* the norm's residual_out, from which its output is checked */
  const float *row_scales;
  data_kind data;
  const void *file; /* the --data file's values, of type `type` */
  uint64_t file_count;
} pattern;

typedef struct check_result {
  unsigned long long wrong, inexact; /* elements beyond the tolerance; elements that differ at all */
  unsigned long long digest;         /* a hash of the checked output, for comparing runs */
} check_result;

/* ---- Number formats ---- */

HOST_DEVICE float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

HOST_DEVICE uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

HOST_DEVICE uint32_t shift_rounding_to_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

HOST_DEVICE uint32_t encode(element type, float value) {
  uint32_t bits = bits_of(value), sign = bits >> 16 & 0x8000;
  if (type == ELEMENT_FP32) return bits;
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;
  if (type == ELEMENT_BF16) return shift_rounding_to_even(bits, 16);
  if (fabsf(value) >= 65520) return sign | 0x7c00;
  if (fabsf(value) < 0x1p-14F) return sign | (uint32_t)rintf(fabsf(value) * 0x1p24F);
  return sign | shift_rounding_to_even((bits & 0x7fffffff) - (112U << 23), 13);
}

HOST_DEVICE float decode(element type, uint32_t bits) {
  if (type == ELEMENT_FP32) return float_of(bits);
  if (type == ELEMENT_BF16) return float_of(bits << 16);
  const int fraction = type == ELEMENT_FP16 ? 10 : 3, bias = type == ELEMENT_FP16 ? 15 : 7;
  const uint32_t sign = type == ELEMENT_FP16 ? 0x8000 : 0x80, rest = bits & (sign - 1);
  float value = rest >> fraction ? float_of((rest << (23 - fraction)) + ((uint32_t)(127 - bias) << 23))
                                 : (float)rest * float_of((uint32_t)(128 - bias - fraction) << 23);
  if (type == ELEMENT_FP16 && rest >= 0x7c00) value = float_of(0x7f800000 | rest << 13);
  return bits & sign ? -value : value;
}

HOST_DEVICE float rounded(element type, float value) { return decode(type, encode(type, value)); }

HOST_DEVICE float roundoff(element type) {
  return type == ELEMENT_BF16 ? 0x1p-8F : type == ELEMENT_FP16 ? 0x1p-11F : 0x1p-24F;
}

HOST_DEVICE uint32_t load_element(element type, const void *data, uint64_t i) {
  return type <= ELEMENT_FP16  ? ((const uint16_t *)data)[i]
         : type == ELEMENT_FP8 ? ((const uint8_t *)data)[i]
                               : ((const uint32_t *)data)[i];
}

HOST_DEVICE void store_element(element type, void *data, uint64_t i, uint32_t bits) {
  if (type <= ELEMENT_FP16)
    ((uint16_t *)data)[i] = (uint16_t)bits;
  else if (type == ELEMENT_FP8)
    ((uint8_t *)data)[i] = (uint8_t)bits;
  else
    ((uint32_t *)data)[i] = bits;
}

/* ---- Inputs ---- */

/* Each `kind` and `rank` has its own random sequence. Where all ranks need the same numbers, they pass
 * PATTERN_SUM and rank 0. */
HOST_DEVICE uint64_t random_bits(const pattern *p, pattern_kind kind, int rank, uint64_t i) {
  return scramble(i + (p->seed << 10 | (uint64_t)kind << 5 | (uint64_t)rank) * SCRAMBLE_STEP);
}

/* A random value of either sign, with an exponent from `lowest` to `lowest` + `exponents` - 1. `exponents`
 * must be a power of two. */
HOST_DEVICE float random_float(uint64_t random, element type, int lowest, uint32_t exponents) {
  uint32_t exponent = (uint32_t)(127 + lowest) + ((uint32_t)(random >> 32) & (exponents - 1));
  return rounded(type, float_of(((uint32_t)random & 0x807fffff) | exponent << 23));
}

/* A random value with a magnitude from 1/4 to 4, so that products neither overflow nor vanish. */
HOST_DEVICE float moderate_value(const pattern *p, pattern_kind kind, element type, int rank, uint64_t i) {
  return random_float(random_bits(p, kind, rank, i), type, -2, 4);
}

/* A nearly normal value: the sum of twelve uniform ones. Integer sums give the GPU and CPU the same bits. */
HOST_DEVICE float normal(uint64_t random) {
  int sum = -6 * 0xffff;
  for (int i = 0; i < 12; i++) sum += (int)(scramble(random + (uint64_t)(i / 4)) >> i % 4 * 16 & 0xffff);
  return (float)sum * 0x1p-16F;
}

/* The default input. With three or more ranks, in a quarter of the elements two ranks hold large values that
 * cancel, so that the result depends on the order of the sum. */
HOST_DEVICE float cancelling(const pattern *p, int rank, uint64_t i) {
  uint32_t common = (uint32_t)random_bits(p, PATTERN_SUM, 0, i), world = (uint32_t)p->world;
  if (world > 2 && common % 4 == 0) {
    uint32_t plus = (common >> 2) % world, minus = (plus + 1 + (common >> 16) % (world - 1)) % world;
    if ((uint32_t)rank == plus) return 0x1p14F;
    if ((uint32_t)rank == minus) return -0x1p14F;
  }
  return random_float(random_bits(p, PATTERN_INPUT, rank, i), p->type, -12, 8);
}

HOST_DEVICE float input(const pattern *p, int rank, uint64_t i) {
  if (p->data == DATA_CANCELLING || p->data == DATA_OWN) return cancelling(p, rank, i);
  const uint64_t random = random_bits(p, PATTERN_INPUT, rank, i);
  if (p->data == DATA_NORMAL) return rounded(p->type, normal(random));
  if (p->data == DATA_WIDENED) return rounded(p->type, rounded(ELEMENT_BF16, normal(random)));
  if (p->data == DATA_NOISE) {
    /* All ranks use the same exponent. Otherwise a sum would have the largest of the ranks' exponents, which
     * is more predictable and so compresses. */
    const uint64_t shared = random_bits(p, PATTERN_SUM, 0, i) << 32 | (uint32_t)random;
    return p->type == ELEMENT_FP16 ? random_float(shared, p->type, -12, 16)
                                   : random_float(shared, p->type, -60, 64);
  }
  /* Each rank starts at its own part of the file, and each seed a little further on. */
  const uint64_t at = p->file_count / (uint64_t)p->world * (uint64_t)rank + p->seed * 8 + i;
  return decode(p->type, load_element(p->type, p->file, at % p->file_count));
}

/* The expert row for entry `slot` of arx_moe.pos, where `slot` is token * topk + k. The factor is a prime
 * above any row count, so no two entries name the same row. */
HOST_DEVICE uint64_t position(const pattern *p, int rank, uint64_t slot) {
  return (slot * 2654435761ULL + (uint64_t)rank) % p->expert_rows;
}

/* The bits of element `i` of the expert rows. The mask keeps FP8 values below 2, so they are never NaN. */
HOST_DEVICE uint32_t expert_bits(const pattern *p, int rank, uint64_t i) {
  return p->fp8 ? (uint32_t)random_bits(p, PATTERN_EXPERTS, rank, i) & 0xbf
                : encode(ELEMENT_BF16, moderate_value(p, PATTERN_EXPERTS, ELEMENT_BF16, rank, i));
}

/* ---- Results ---- */

HOST_DEVICE float finalized(const pattern *p, int rank, uint64_t i) {
  uint64_t token = i / p->hidden, column = i % p->hidden;
  float sum = moderate_value(p, PATTERN_SHARED, ELEMENT_BF16, rank, i);
  for (uint64_t slot = token * p->topk; slot < (token + 1) * p->topk; slot++) {
    uint64_t at = position(p, rank, slot) * p->hidden + column;
    float weight = moderate_value(p, PATTERN_WEIGHTS, ELEMENT_FP32, rank, slot);
    if (p->fp8) weight *= moderate_value(p, PATTERN_SCALES, ELEMENT_FP32, rank, at / 128);
    sum = fmaf(weight, decode(p->fp8 ? ELEMENT_FP8 : ELEMENT_BF16, expert_bits(p, rank, at)), sum);
  }
  return rounded(ELEMENT_BF16, sum);
}

HOST_DEVICE float sum_by_rule(const pattern *p, uint64_t i, float *tolerance) {
  float sum = 0, magnitude = 0;
  for (int rank = 0; rank < p->world; rank++) {
    float part = p->kind == PATTERN_FINALIZED_SUM ? finalized(p, rank, i) : input(p, rank, i);
    sum += part;
    magnitude += fabsf(part);
  }
  if (p->any_order) {
    /* The last term keeps the tolerance above 0, so that a zero of either sign passes. */
    *tolerance = 2 * (float)p->world * roundoff(p->type) * magnitude + 0x1p-126F;
    if (rounded(p->type, magnitude + *tolerance) == INFINITY)
      *tolerance = INFINITY; /* a partial sum may overflow */
  }
  return rounded(p->type, sum);
}

HOST_DEVICE float row_scale(const pattern *p, uint64_t row) {
  double squares = 0;
  for (uint64_t i = row * p->hidden; i < (row + 1) * p->hidden; i++) {
    double value = decode(p->row_type, load_element(p->row_type, p->rows, i));
    squares += value * value;
  }
  return (float)(1 / sqrt(squares / (double)p->hidden + NORM_EPSILON));
}

/* Element `i` of the norm's output. The kernel may add the squares in any order, so the last bit may
 * differ. */
HOST_DEVICE float normed(const pattern *p, uint64_t i, float *tolerance) {
  float value = decode(p->type, load_element(p->type, p->rows, i)) * p->row_scales[i / p->hidden] *
                moderate_value(p, PATTERN_GAIN, p->type, 0, i % p->hidden);
  *tolerance = fabsf(value) * (2 * roundoff(p->type) + 0x1p-16F) + 0x1p-23F;
  return value;
}

/* Returns the bits that belong at position `i`. Sets `tolerance` where a result may differ from them. */
HOST_DEVICE uint32_t pattern_bits(const pattern *p, uint64_t i, float *tolerance) {
  switch (p->kind) {
    case PATTERN_INPUT: return encode(p->type, input(p, p->rank, i));
    case PATTERN_GATHERED: return encode(p->type, input(p, (int)(i / p->shard), i % p->shard));
    case PATTERN_EXCHANGED:
      return encode(p->type, input(p, (int)(i / p->shard), (uint64_t)p->rank * p->shard + i % p->shard));
    case PATTERN_SUM:
    case PATTERN_FINALIZED_SUM: return encode(p->type, sum_by_rule(p, i, tolerance));
    case PATTERN_EXPERTS: return expert_bits(p, p->rank, i);
    case PATTERN_POSITIONS: return (uint32_t)position(p, p->rank, i);
    case PATTERN_FINALIZED: return encode(p->type, finalized(p, p->rank, i));
    case PATTERN_RESIDUAL_SUM:
      return encode(p->type,
                    sum_by_rule(p, i, tolerance) + moderate_value(p, PATTERN_RESIDUAL, p->type, 0, i));
    case PATTERN_ROW_SCALES: return bits_of(row_scale(p, i));
    case PATTERN_NORMED: return encode(p->type, normed(p, i, tolerance));
    default: return encode(p->type, moderate_value(p, p->kind, p->type, p->rank, i));
  }
}

HOST_DEVICE void pattern_fill(const pattern *p, void *data, uint64_t i) {
  float tolerance = 0;
  store_element(p->type, data, i, pattern_bits(p, p->first + i, &tolerance));
}

HOST_DEVICE void pattern_check(const pattern *p, const void *data, uint64_t i, check_result *total) {
  float tolerance = 0;
  uint32_t wanted = pattern_bits(p, p->first + i, &tolerance), got = load_element(p->type, data, i);
  total->digest += scramble(scramble(i) + got);
  if (got == wanted) return;
  total->inexact++;
  if (tolerance == INFINITY) return;
  if (!(tolerance > 0 && fabsf(decode(p->type, got) - decode(p->type, wanted)) <= tolerance)) total->wrong++;
}

#endif
