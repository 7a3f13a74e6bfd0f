/* The sizes of a coded (losslessly compressed) chunk. tests/collectives/coder_reference.cpp specifies it.
 *
 * A chunk of bf16 values is cut into 1 KiB tiles, and the last is padded with zeros. A value's sign and
 * mantissa take one byte. Its exponent becomes a three-bit code: either a place in the tile's window of seven
 * consecutive exponents, or an escape, which means that the exponent is in the tile's list. A tile that would
 * not shrink is raw: its exponents are stored whole, partly in place of the codes and partly in its list.
 *
 *     the fixed part of each tile | an entry and a checksum for each | the lists, in any order */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_CODING_H
#define ARX_FUSED_KERNELS_SCHEDULE_CODING_H

#include "fused_kernels/schedule/geometry.h"

enum {
  ARX_TILE = 1024,
  ARX_TILE_FIXED = 704, /* bytes: 512 of signs and mantissas, and 192 of codes */
  ARX_TILE_ENTRY = 8,   /* bytes: a word that locates the tile's window and list, and the checksum */
  /* Bytes in the list of a raw tile; a coded tile's list is shorter. */
  ARX_TILE_LIST = ARX_TILE - ARX_TILE_FIXED,
};

/* Set in the signature of a call whose chunks are coded. */
#define ARX_CODED UINT64_C(8)

ARX_SHARED bool arx_is_coded(uint64_t signature) { return (signature & ARX_CODED) != 0; }

/* The size of a chunk of `length` bytes once it is coded, if its escape lists take `listed` bytes. */
ARX_SHARED uint64_t arx_coded_bytes(uint64_t length, uint64_t listed) {
  return arx_round_up(arx_divide_up(length, ARX_TILE) * (ARX_TILE_FIXED + ARX_TILE_ENTRY) + listed, ARX_PACK);
}

ARX_SHARED uint64_t arx_max_coded_bytes(uint64_t length) {
  return arx_coded_bytes(length, arx_divide_up(length, ARX_TILE) * ARX_TILE_LIST);
}

/* The longest chunk that is sure to fit a slot once coded, even if it is incompressible. */
ARX_SHARED uint64_t arx_coded_capacity(uint64_t capacity) {
  return capacity / (ARX_TILE + ARX_TILE_ENTRY) * ARX_TILE;
}

#endif
