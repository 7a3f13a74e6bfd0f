// Inputs that can see the order of a sum, with what the reference makes of them. Every rank can compute
// every other rank's.
#ifndef ARX_TESTS_COLLECTIVES_DATA_H
#define ARX_TESTS_COLLECTIVES_DATA_H

#include "tests/collectives/reference.h"

namespace data {

using reference::Bytes;

// The standard library's distributions differ between versions, and the digests must not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint32_t below(uint32_t limit);
  float spread(int least_exponent, int most_exponent);     // of either sign, with a full fraction
  Bytes array(arx_dtype dtype, size_t count);              // of values around 1
  Bytes normal(size_t count, arx_dtype dtype = ARX_BF16);  // nearly so: the sum of twelve uniform values
  Bytes noise(size_t bytes);

  // Values in stretches: normal, noise, or a narrow band of exponents anywhere with zeros and noise strewn
  // in. In some stretches they have no more precision than bf16.
  Bytes motley(size_t count, arx_dtype dtype = ARX_BF16);

 private:
  uint64_t state_;
};

// bf16 values in another type.
Bytes widened(const Bytes &values, arx_dtype dtype);

// A prime number of elements for each rank: cancelling pairs, widely spread exponents and special values.
struct Columns {
  std::vector<Bytes> ranks;
  Bytes results[2];  // by arx_op
};

const Columns &columns(arx_dtype dtype, int world);

// `bytes` of the endless repetition of `pattern`, from `offset` on.
Bytes repeat(const Bytes &pattern, size_t offset, size_t bytes);

struct MoeShape {
  size_t tokens, padded_tokens, hidden, topk;
  bool fp8;
};

// The first two choices of a token nearly cancel, which lays bare the rounding of a product.
struct Moe {
  Moe(MoeShape of, uint64_t seed);
  arx_moe on_host() const;

  static constexpr size_t kExpertRows = 37;
  MoeShape shape;
  Bytes experts, shared;
  std::vector<float> scales, weights;
  std::vector<int32_t> pos;
};

}  // namespace data

#endif
