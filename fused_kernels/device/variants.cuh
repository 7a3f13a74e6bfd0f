// Every kernel's entry point, and its instantiations (schedule/kernels.def).
#ifndef ARX_FUSED_KERNELS_DEVICE_VARIANTS_CUH
#define ARX_FUSED_KERNELS_DEVICE_VARIANTS_CUH

#include <array>

#include "fused_kernels/device/collectives.cuh"
#include "fused_kernels/device/flagless.cuh"
#include "fused_kernels/device/norm.cuh"

namespace arx {

template <arx_kernel kKernel, arx_dtype kType, bool kFp8, arx_form kForm>
ARX_DEVICE void run_block(const arx_launch &launch) {
  if constexpr (kKernel == ARX_KERNEL_MOE_ALONE) {
    finalize_alone<kFp8>(launch);
  } else if constexpr (kKernel == ARX_KERNEL_NORM) {
    normalise<kType>(launch);
  } else if constexpr (kKernel == ARX_KERNEL_HOLD) {
    if (thread_index() == 0) hold(launch.dev_comm);
  } else if constexpr (kForm == ARX_UNFLAGGED) {
    run_flagless<kKernel, kType>(launch);
  } else {
    run_rounds<kKernel, kType, kFp8, kForm == ARX_COMPRESSED>(launch);
  }
}

// Entry<kernel, type, fp8, form>::get() is whatever the platform launches.
template <template <arx_kernel, arx_dtype, bool, arx_form> class Entry, arx_kernel kKernel,
          arx_variants kVariants, arx_form kForm>
auto select_type([[maybe_unused]] arx_dtype dtype, [[maybe_unused]] bool fp8) {
  if constexpr (kVariants == ARX_BY_TYPE || (kVariants == ARX_BY_CONTENT && kForm == ARX_COMPRESSED)) {
    if (dtype == ARX_FP16) return Entry<kKernel, ARX_FP16, false, kForm>::get();
    if (dtype == ARX_FP32) return Entry<kKernel, ARX_FP32, false, kForm>::get();
  } else if constexpr (kVariants == ARX_BY_EXPERTS) {
    if (fp8) return Entry<kKernel, ARX_BF16, true, kForm>::get();
  }
  return Entry<kKernel, ARX_BF16, false, kForm>::get();
}

// A form that the kernel does not have selects the plain one.
template <template <arx_kernel, arx_dtype, bool, arx_form> class Entry>
auto select_kernel(arx_kernel kernel, arx_dtype dtype, bool fp8, arx_form form) {
  static constexpr std::array kSelectors = {
#define KERNEL(id, name, exchanges, cut, variants, path)                                \
  &select_type<Entry, id, variants, ARX_PLAIN>,                                         \
      &select_type<Entry, id, variants, (exchanges) != 0 ? ARX_COMPRESSED : ARX_PLAIN>, \
      &select_type<Entry, id, variants, ARX_CAN_BE_FLAGLESS(exchanges) ? ARX_UNFLAGGED : ARX_PLAIN>,
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  };
  return kSelectors[kernel * ARX_FORMS + form](dtype, fp8);
}

}  // namespace arx

#endif
