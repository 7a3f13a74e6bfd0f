// A coded block that is damaged on its way. The linker lets this file at what the proxy sends.
#include <atomic>
#include <cstring>

#include "fused_kernels/schedule/geometry.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

enum class Harm { kNone, kFlip, kCut };
std::atomic<Harm> harm;

TEST(Coded, ADamagedBlockFailsTheCall) {
  for (const Harm kind : {Harm::kFlip, Harm::kCut}) {
    const Group group(Settings{{"ARX_CODING", "always"}, {"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "64"}});
    const Call call(group, {Kind::kAllReduce, job::size() * size_t{4096}});
    job::barrier();
    if (job::box() == 1) harm = kind;
    if (call.try_queue() == ARX_OK) call.check_poisoned();
    expect_error(await_failure(group), ARX_ERROR_REMOTE, {"is damaged"});
    const std::string said = arx_last_error();  // box 1's first send may be another's block
    EXPECT_NE(said.find("rank 1 (box1)", said.find(" from rank")), said.npos) << said;
    job::barrier();
  }
}

}  // namespace

extern "C" {
decltype(arx_send_marked) __real_arx_send_marked;

arx_status __wrap_arx_send_marked(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                                  uint64_t mark, arx_request **request) {
  char *block = const_cast<char *>(static_cast<const char *>(data));
  const Harm kind = harm;
  if (kind == Harm::kFlip) block[100] ^= 4;
  if (kind == Harm::kCut) {
    std::memmove(block + 1024, block + bytes - sizeof(arx_label), sizeof(arx_label));
    bytes = 1024 + sizeof(arx_label);
  }
  const arx_status status = __real_arx_send_marked(flow, data, bytes, region, mark, request);
  if (status == ARX_OK && kind != Harm::kNone) harm = Harm::kNone;
  if (status != ARX_OK && kind == Harm::kFlip) block[100] ^= 4;
  return status;
}
}
