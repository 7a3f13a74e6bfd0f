// The real fabric within one process, on loopback, so that its lock-free slots also run in the cross build.
#include <gtest/gtest.h>

#include <cstring>
#include <thread>
#include <vector>

#include "transport/fabric.h"

namespace {

constexpr size_t kLargest = 1 << 20, kMostInBatch = 8;

size_t Size(size_t message) { return message % 61 == 0 ? kLargest : message % 3 * (message % 500); }
char Fill(size_t message) { return static_cast<char>(message % 127 + 1); }

// Posts batches of one and of eight in turn, so each slot's size and place in its batch change at every use.
// Returns how many messages failed or were wrong.
size_t Stream(arx_flow *flow, bool sends, size_t messages) {
  std::vector<char> buffer(kMostInBatch * kLargest);
  arx_region *region = nullptr;
  arx_error error;
  while (arx_flow_ready(flow) == ARX_AGAIN) std::this_thread::yield();
  size_t wrong = arx_register(flow, buffer.data(), buffer.size(), &region, &error) != ARX_OK;
  for (size_t first = 0, count = 1; first < messages && !wrong;
       first += count, count = kMostInBatch / count) {
    arx_request *requests[kMostInBatch] = {};
    for (size_t i = 0; i < count; i++) {
      char *data = &buffer[i * kLargest];
      if (sends) memset(data, Fill(first + i), Size(first + i));
      wrong += (sends ? arx_send(flow, data, Size(first + i), region, &requests[i])
                      : arx_recv(flow, data, kLargest, region, &requests[i])) != ARX_OK;
    }
    for (size_t i = 0; i < count && !wrong; i++) {
      size_t bytes = 0;
      arx_status status = ARX_AGAIN;
      for (; (status = arx_test(requests[i], &bytes)) == ARX_AGAIN; std::this_thread::yield())
        arx_progress_for(flow);
      const char *data = &buffer[i * kLargest];
      wrong += status != ARX_OK || bytes != Size(first + i) ||
               (bytes && (data[0] != Fill(first + i) || memcmp(data, data + 1, bytes - 1) != 0));
    }
  }
  arx_flow_close(flow, nullptr);
  return wrong;
}

TEST(Slots, KeepEveryLengthAndByteAcrossReuse) {
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  const char *asked = getenv("SLOT_MESSAGES");
  const size_t messages = asked ? std::stoul(asked) : 2000;
  char handle[ARX_HANDLE_BYTES];
  arx_flow *receiver = nullptr, *sender = nullptr;
  arx_error error;
  ASSERT_TRUE(!arx_fabric_start(&error) && !arx_listen(0, handle, &receiver, &error) &&
              !arx_connect(handle, &sender, &error))
      << error.text;
  std::thread sending([&] { EXPECT_EQ(Stream(sender, true, messages), 0U); });
  EXPECT_EQ(Stream(receiver, false, messages), 0U);
  sending.join();
}

}  // namespace
