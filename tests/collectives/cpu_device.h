// What a case can ask of the CPU that stands in for the GPU.
#ifndef ARX_TESTS_COLLECTIVES_CPU_DEVICE_H
#define ARX_TESTS_COLLECTIVES_CPU_DEVICE_H

#include <cstdint>

namespace cpu_device {

// The number of the first round of communicators that are created from now on.
inline uint64_t first_round;

// How often kernels have paused between two polls.
uint64_t pauses();

// The next CUDA block to read a peer's slot sleeps first, so that the other blocks run ahead of it.
void delay_next_slot_read(uint64_t ns);

}  // namespace cpu_device

#endif
