// NCCL's contract for one connection, on every kind of path.
#include "tests/transport/fixture.h"

namespace rig {
namespace {

enum Path { kNeighbours, kRelayed, kSameBox, kSameProcess };

class Messages : public Boxes, public testing::WithParamInterface<Path> {
 protected:
  void SetUp() override {
    if (GetParam() >= kSameBox && options.link != Link::kTcp) Skip("within a box, every link is a socket");
    if (GetParam() == kRelayed)
      StartAll("ring", 4);
    else
      StartChain(2);
    from_ = &at(0);
    to_ = GetParam() == kSameBox ? &Start(0) : &at(GetParam() == kRelayed ? 2 : GetParam() == kNeighbours);
  }

  Flow Connect() const { return InNewCommunicator(*from_, *to_); }

  const Rank *from_ = nullptr, *to_ = nullptr;
};

TEST_P(Messages, ArriveWholeAndInOrderAtEverySize) {
  Flow flow = Connect();
  flow.Run(Mixed(600));
  flow.Run({Scaled(2000), 0, 600, ARX_FLOW_DEPTH});
  for (long bytes : {4095L, 4097L, 64 * kKiB - 1, 64 * kKiB, 128 * kKiB + 1, 4 * kMiB + 3})
    flow.Run({3, bytes, bytes, 2});
}

TEST_P(Messages, MayBeEmptyShortOrUnaligned) {
  Flow flow = Connect();
  flow.Run({Scaled(200), 0, 0, 8, /*capacity=*/0});
  flow.Run({Scaled(200), 0, 0, 8, /*capacity=*/kMiB});
  flow.Run({Scaled(200), 1, 100, 8, /*capacity=*/kMiB});
  for (long offset : {1, 4, 72}) flow.Run({Scaled(100), 0, 300 * kKiB, 8, 300 * kKiB, offset});
}

TEST_P(Messages, OneTooLongFailsAndWritesNothingPastTheReceive) {
  for (long capacity : {0L, 100L, 256 * kKiB}) {
    Flow flow = Connect();
    flow.Start({1, capacity + 1, capacity + 1, 1, capacity});
    int results[] = {flow.sender.AwaitFailure(), flow.receiver.AwaitFailure()};
    EXPECT_TRUE(results[0] == NCCL_INVALID_USAGE || results[1] == NCCL_INVALID_USAGE)
        << results[0] << ", " << results[1];
    EXPECT_EQ(flow.receiver.State().done, 0);
  }
  EXPECT_TRUE(Mentions(from_->Lines("warning"), {"262145", "262144"}));
  Connect().Run(Mixed(20));
}

// NCCL's abort: deregMr with requests pending, then the buffer is freed, and only then the close.
TEST_P(Messages, AnAbortedFlowLeavesItsBufferAloneAndOthersRunning) {
  Flow bystander = Connect();
  bystander.Start(Mixed(kEndless));
  for (Afterwards afterwards : {Afterwards::kUnmapped, Afterwards::kGuarded}) {
    for (bool sender_aborts : {false, true}) {
      Flow flow = Connect();
      flow.Start({kEndless, 256 * kKiB, kMiB}).AwaitProgress(4);
      const Side &aborts = sender_aborts ? flow.sender : flow.receiver;
      const Side &other = sender_aborts ? flow.receiver : flow.sender;
      aborts.Close(afterwards);
      EXPECT_EQ(other.AwaitFailure(), NCCL_REMOTE_ERROR);
      bystander.AwaitProgress();
      EXPECT_TRUE(afterwards == Afterwards::kUnmapped || aborts.State().wrong == 0)
          << "written after deregMr";
      other.Close();
    }
  }
  bystander.Finish();
}

TEST_P(Messages, CopiesKeepTheStoreOrderThatLlAndLl128Need) {
  if (GetParam() == kNeighbours && options.link != Link::kTcp) Skip("here the NIC writes, not arx");
  Flow flow = Connect();
  for (long bytes : {4 * kKiB, 600 * kKiB}) {
    flow.Start({kEndless, bytes, bytes, 1, bytes, 0, /*watched=*/true}).AwaitProgress(Scaled(150));
    Await("the watcher to see lines arrive", [&] { return flow.receiver.State().watched_lines > 0; });
    flow.Finish();
  }
}

std::string PathName(const testing::TestParamInfo<Path> &path) {
  const char *names[] = {"Neighbours", "Relayed", "SameBox", "SameProcess"};
  return names[path.param];
}

INSTANTIATE_TEST_SUITE_P(, Messages, testing::Values(kNeighbours, kRelayed, kSameBox, kSameProcess),
                         PathName);

}  // namespace
}  // namespace rig
