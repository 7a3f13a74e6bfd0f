#include "fused_kernels/device/device.h"

#include "fused_kernels/device/gpu.cuh"

#include "fused_kernels/device/variants.cuh"

namespace arx {

template <arx_kernel kKernel>
constexpr unsigned kBlockThreads = kKernel == ARX_KERNEL_HOLD        ? 1
                                   : kKernel == ARX_KERNEL_MOE_ALONE ? kMoeThreads
                                                                     : kThreads;

// The local MoE finalize is bound by memory latency, so its registers are limited to fit three blocks on an
// SM.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8, arx_form kForm>
__global__ void __launch_bounds__(kBlockThreads<kKernel>, kKernel == ARX_KERNEL_MOE_ALONE ? 3 : 1)
    kernel(const __grid_constant__ arx_launch launch) {
  run_block<kKernel, kType, kFp8, kForm>(launch);
}

template <arx_kernel kKernel, arx_dtype kType, bool kFp8, arx_form kForm>
struct Entry {
  static arx_entry get() {
    return {reinterpret_cast<const void *>(kernel<kKernel, kType, kFp8, kForm>), kBlockThreads<kKernel>,
            kForm == ARX_COMPRESSED ? unsigned{ARX_INBOX} : 0};
  }
};

}  // namespace arx

arx_entry arx_kernel_entry(arx_kernel kernel, arx_dtype dtype, bool fp8, arx_form form) {
  return arx::select_kernel<arx::Entry>(kernel, dtype, fp8, form);
}
