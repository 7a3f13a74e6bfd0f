// The kernels' coder by itself, on a GPU or on the CPU. Each buffer is exactly as long as it has to be, so a
// sanitizer sees a stray access.
#ifndef ARX_TESTS_COLLECTIVES_CODER_H
#define ARX_TESTS_COLLECTIVES_CODER_H

#include <string>

#include "tests/collectives/coder_reference.h"

namespace coder {

using reference::Bytes;

// Why it cannot run, or nothing.
std::string start();

Bytes code(arx_dtype dtype, const Bytes &plain);

// `block` is cut or filled with zeros to the most that its length allows.
std::optional<Bytes> decode(arx_dtype dtype, Bytes block, size_t length);

}  // namespace coder

#endif
