#ifndef ARX_TESTS_COLLECTIVES_CODER_REFERENCE_H
#define ARX_TESTS_COLLECTIVES_CODER_REFERENCE_H

#include <optional>

#include "tests/collectives/reference.h"

namespace reference {

// The kernels' coder may put the lists in another order, and pad them with other bytes.
Bytes code_block(arx_dtype dtype, const Bytes &plain);

// Nothing if the block is damaged. Past its end it reads as zeros.
std::optional<Bytes> decode_block(arx_dtype dtype, const Bytes &block, size_t length);

}  // namespace reference

#endif
