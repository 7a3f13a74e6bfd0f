// How a large call finds out whether the program computes beside it, and then takes fewer multiprocessors.
//
// The call's first blocks, the leads, are launched as usual. The others, the helpers, are a second grid with
// the lowest priority, which the leads let start once the first rounds are staged. By then any other stream's
// kernel has had time to fill the GPU. So a helper that starts at once has a multiprocessor that nothing else
// wanted, and it works. One that starts late has had to queue for it, and leaves.
// The leads alone can do every round.
#ifndef ARX_FUSED_KERNELS_DEVICE_HELPERS_CUH
#define ARX_FUSED_KERNELS_DEVICE_HELPERS_CUH

#include "fused_kernels/device/block.cuh"

namespace arx {

enum Role {
  kWorks,
  kInvites,  // a lead that has helpers
  kStays,    // the helpers' first cluster, even if late: their grid must not end before the leads' does
  kLeaves,
};

ARX_DEVICE void invite_helpers(const arx_launch &launch) {
  if (thread_index() == 0) release_if_more(&launch.dev_comm.counters->invited_at, clock_ns());
  block_barrier();
  launch_dependents();
}

// Waits until the block may read what the stream's earlier work has written.
ARX_DEVICE Role start_block(const arx_launch &launch) {
  const unsigned block = launch.first_block + block_index(), leads = launch.blocks - launch.helpers;
  if (block < leads) {
    await_previous_kernel();
    return launch.helpers ? kInvites : kWorks;
  }
  // A lead has waited for that work, and this acquire pairs with its invitation.
  uint64_t invited_at = 0;
  while (thread_index() == 0 && !(invited_at = acquire(&launch.dev_comm.counters->invited_at))) pause(100);
  const bool late = block_any(thread_index() == 0 && clock_ns() - invited_at > kLateNs);
  return block < leads + ARX_CLUSTER ? kStays : late ? kLeaves : kWorks;
}

}  // namespace arx

#endif
