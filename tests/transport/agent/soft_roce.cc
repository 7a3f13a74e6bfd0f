#include "tests/transport/agent/soft_roce.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <atomic>

static std::atomic<long> lengthened;

long rig::LengthenedTimers() { return lengthened; }

// The Soft-RoCE provider reaches the kernel through this function of libibverbs. The emulated wire does not.
extern "C" [[gnu::visibility("default")]] int ibv_cmd_modify_qp(ibv_qp *qp, ibv_qp_attr *wanted, int mask,
                                                                void *command, size_t bytes) {
  constexpr uint8_t kASecond = 18;  // 4.096 us times two to this power
  static const auto real = reinterpret_cast<decltype(&ibv_cmd_modify_qp)>(
      dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), "ibv_cmd_modify_qp"));
  ibv_qp_attr attributes = *wanted;
  if (mask & IBV_QP_TIMEOUT && attributes.timeout < kASecond) {
    attributes.timeout = kASecond;
    lengthened++;
  }
  return real(qp, &attributes, mask, command, bytes);
}
