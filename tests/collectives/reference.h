// The specification: what every call must give, element by element, in the plainest code.
#ifndef ARX_TESTS_COLLECTIVES_REFERENCE_H
#define ARX_TESTS_COLLECTIVES_REFERENCE_H

#include <arx/arx.h>

#include <cstdint>
#include <vector>

namespace reference {

using Bytes = std::vector<uint8_t>;

inline size_t element_bytes(arx_dtype dtype) { return dtype == ARX_FP32 ? 4 : 2; }

// To nearest even. Every NaN becomes the one with all bits but the sign set.
uint32_t encode(arx_dtype dtype, float value);
float decode(arx_dtype dtype, uint32_t bits);
float decode_fp8(uint8_t bits);

float get(const Bytes &array, arx_dtype dtype, size_t index);
void append(Bytes &array, arx_dtype dtype, float value);

// The sum rule, over one array from each rank.
Bytes sum(const std::vector<Bytes> &ranks, arx_dtype dtype, arx_op op);

// `moe` points to host memory. Without `fused`, it rounds each product: what the kernels must not do.
Bytes moe_finalize(const arx_moe &moe, bool fused = true);

struct Normalised {
  Bytes out, residual;
};

Normalised rms_norm(const Bytes &reduced, const Bytes &residual, const Bytes &weight, arx_dtype dtype,
                    float epsilon);

}  // namespace reference

#endif
