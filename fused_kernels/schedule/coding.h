/* The sizes of a coded (losslessly compressed) chunk. tests/collectives/coder_reference.cpp specifies it.
 *
 * A chunk is cut into tiles of 512 values, and the last is padded with zeros. A value's sign and the top
 * seven bits of its mantissa take one byte. Its exponent becomes a three-bit code: either a place in the
 * tile's window of seven consecutive exponents, or an escape, which means that the exponent is in the tile's
 * list. In a tile with too many escapes the exponents are stored whole, partly in place of the codes and
 * partly in its list. fp16 and fp32 have more bits of mantissa. These are the tile's tail, which is left out
 * if it is all zeros.
 *
 *     the fixed part of each tile | an entry and a checksum for each | each one's tail and list, in any order
 */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_CODING_H
#define ARX_FUSED_KERNELS_SCHEDULE_CODING_H

#include "fused_kernels/schedule/geometry.h"

enum {
  ARX_TILE_VALUES = 512,
  ARX_TILE_FIXED = 704, /* bytes: 512 of signs and mantissas, and 192 of codes */
  ARX_TILE_ENTRY = 8,   /* bytes: a word that locates the tile's window and list, and the checksum */
  ARX_TILE_LIST = 320,  /* bytes in the list of a tile with whole exponents; any other list is shorter */
};

#ifdef __cplusplus
#define ARX_CONSTANT constexpr ARX_SHARED
#else
#define ARX_CONSTANT ARX_SHARED
#endif

/* In bytes: a tile before it is coded, its tail, and the unit to which its tail and list are padded. */
ARX_CONSTANT int arx_tile_bytes(arx_dtype dtype) { return ARX_TILE_VALUES * (dtype == ARX_FP32 ? 4 : 2); }
ARX_CONSTANT int arx_tail_bytes(arx_dtype dtype) {
  return dtype == ARX_BF16 ? 0 : ARX_TILE_VALUES / 8 * (dtype == ARX_FP16 ? 3 : 16);
}
ARX_CONSTANT int arx_list_unit(arx_dtype dtype) { return dtype == ARX_BF16 ? 4 : dtype == ARX_FP16 ? 8 : 16; }

ARX_SHARED uint64_t arx_tiles(arx_dtype dtype, uint64_t length) {
  return arx_divide_up(length, (uint64_t)arx_tile_bytes(dtype));
}

/* The size of a chunk of `length` bytes once it is coded, if its tails and lists take `listed` bytes. */
ARX_SHARED uint64_t arx_coded_bytes(arx_dtype dtype, uint64_t length, uint64_t listed) {
  return arx_round_up(arx_tiles(dtype, length) * (ARX_TILE_FIXED + ARX_TILE_ENTRY), ARX_PACK) +
         arx_round_up(listed, ARX_PACK);
}

ARX_SHARED uint64_t arx_max_coded_bytes(arx_dtype dtype, uint64_t length) {
  return arx_coded_bytes(dtype, length,
                         arx_tiles(dtype, length) * (uint64_t)(arx_tail_bytes(dtype) + ARX_TILE_LIST));
}

/* The longest chunk that is sure to fit a slot once coded, even if it is incompressible. */
ARX_SHARED uint64_t arx_coded_capacity(arx_dtype dtype, uint64_t capacity) {
  uint64_t worst = ARX_TILE_FIXED + ARX_TILE_ENTRY + (uint64_t)arx_tail_bytes(dtype) + ARX_TILE_LIST;
  return (capacity - ARX_PACK) / worst * (uint64_t)arx_tile_bytes(dtype);
}

#endif
