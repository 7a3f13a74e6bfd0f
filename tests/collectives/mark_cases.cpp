// A kernel that polls marks needs no word from the receiving host. The linker lets this file blind the proxy.
#include <atomic>

#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

std::atomic<bool> blind;

// All ranks are neighbours, so no host has to pass a block on.
TEST(Marks, EndACallBeforeTheHostHasSeenItsBlocks) {
  for (const char *coding : {"off", "always"}) {
    for (const Kind kind : kKinds) {
      const Group group(Settings{{"ARX_CODING", coding}, {"ARX_ONE_SHOT_KB", "16"}, {"ARX_CHUNK_KB", "16"}});
      const Call call(group, {kind, 1001});
      job::barrier();
      blind = true;
      call.run();
      blind = false;
    }
  }
}

}  // namespace

extern "C" {
decltype(arx_test) __real_arx_test;

arx_status __wrap_arx_test(arx_request *request, size_t *bytes) {
  return blind ? ARX_AGAIN : __real_arx_test(request, bytes);
}
}
