// The wire's own ways of moving bytes. Each case is a sender and a receiver process on one box.
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>

#include "tests/rig/wire/wire.h"

namespace {

constexpr size_t kBytes = 256 << 10;

void Await(const std::function<bool()> &condition) {
  while (!condition()) usleep(100);
}

char *Map(int sharing, size_t bytes = kBytes) {
  return static_cast<char *>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0));
}

bool Holds(const char *start, size_t bytes, char value) {
  return std::all_of(start, start + bytes, [=](char c) { return c == value; });
}

// What one side tells the other.
struct Card {
  std::atomic<int> step, pid;
  std::atomic<uint32_t> number, key;
  std::atomic<uint64_t> address;
};

ibv_context *Open(int root) {
  ibv_device **list = ibv_get_device_list(nullptr), **found = list;
  while ((ibv_get_device_name(*found)[4] == 'P') != root) found++;
  ibv_context *context = ibv_open_device(*found);
  ibv_free_device_list(list);
  return context;
}

// One end of a connected queue pair.
class Side {
 public:
  Side(Card *own, Card *peer, int root) : own_(own), peer_(peer), pd_(ibv_alloc_pd(Open(root))) {
    cq_ = ibv_create_cq(pd_->context, 64, nullptr, nullptr, 0);
    ibv_qp_init_attr init = {};
    init.send_cq = init.recv_cq = cq_;
    init.cap = {16, 16, 1, 1, 0};
    init.qp_type = IBV_QPT_RC;
    init.sq_sig_all = 1;
    qp_ = ibv_create_qp(pd_, &init);
    own->pid = getpid();
    own->number = qp_->qp_num;
    Meet();
    ibv_qp_attr attr = {};
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    attr.path_mtu = IBV_MTU_1024;
    attr.dest_qp_num = peer->number;
    attr.ah_attr.is_global = 1;
    attr.ah_attr.grh.sgid_index = 3;
    ibv_query_gid(pd_->context, 1, 3, &attr.ah_attr.grh.dgid);
    for (ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      attr.qp_state = state;
      EXPECT_EQ(ibv_modify_qp(qp_, &attr, ~0), 0);
    }
    Meet();
  }

  void Meet() {
    int step = ++own_->step;
    Await([&] { return peer_->step >= step; });
  }

  // Registers the memory that the next requests use, in place of the last.
  void Offer(char *start, size_t bytes = kBytes) {
    if (mr_) Withdraw();
    mr_ = ibv_reg_mr(pd_, start, bytes,
                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    own_->address = reinterpret_cast<uintptr_t>(start);
    own_->key = mr_->rkey;
  }

  void Withdraw() {
    EXPECT_EQ(ibv_dereg_mr(mr_), 0);
    mr_ = nullptr;
  }

  ibv_wc_status Request(ibv_wr_opcode opcode, size_t offset, size_t bytes) {
    Post(opcode, offset, offset, bytes);
    return Completion();
  }

  void Post(ibv_wr_opcode opcode, size_t offset, size_t far_offset, size_t bytes) {
    ibv_sge piece = {own_->address + offset, static_cast<uint32_t>(bytes), own_->key};
    ibv_send_wr request = {}, *bad;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = opcode;
    request.wr.rdma = {peer_->address + far_offset, peer_->key};
    EXPECT_EQ(ibv_post_send(qp_, &request, &bad), 0);
  }

  ibv_wc_status Completion() {
    ibv_wc done;
    Await([&] { return ibv_poll_cq(cq_, 1, &done) == 1; });
    return done.status;
  }

  // Returns once every thread of the peer has stopped.
  void StopPeer() {
    kill(peer_->pid, SIGSTOP);
    for (const auto &task :
         std::filesystem::directory_iterator("/proc/" + std::to_string(peer_->pid) + "/task"))
      Await([&] {
        std::string id, name, state;
        std::ifstream(task.path() / "stat") >> id >> name >> state;
        return state == "T";
      });
  }

  void ContinuePeer() { kill(peer_->pid, SIGCONT); }

 private:
  Card *own_, *peer_;
  ibv_pd *pd_;
  ibv_cq *cq_;
  ibv_qp *qp_;
  ibv_mr *mr_ = nullptr;
};

// Runs each job in a process of its own, as the wire does not survive a fork.
void RunApart(const std::vector<std::function<void()>> &jobs) {
  fflush(stdout);
  for (const auto &job : jobs) {
    if (fork()) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, getppid());
    job();
    fflush(stdout);
    _exit(testing::Test::HasFailure());
  }
  for (int status; wait(&status) > 0;) EXPECT_EQ(status, 0);
}

void RunPair(const std::function<void(Side &)> &sender, const std::function<void(Side &)> &receiver) {
  auto *cards = reinterpret_cast<Card *>(Map(MAP_SHARED));
  auto play = [&](int who, const std::function<void(Side &)> &part) {
    Side side(&cards[who], &cards[!who], 0);
    part(side);
    side.Meet();
  };
  RunApart({[&] { play(0, sender); }, [&] { play(1, receiver); }});
}

bool MayOpenMappings() {
  for (const auto &mapping : std::filesystem::directory_iterator("/proc/self/map_files"))
    return std::ifstream(mapping.path()).is_open();
  return false;
}

class Mapped : public testing::Test {
  void SetUp() override {
    if (!MayOpenMappings()) GTEST_SKIP() << "only root may open /proc/self/map_files";
  }
};

TEST_F(Mapped, WritesAndReadsFollowAKeyToItsNewRegion) {
  constexpr size_t kSkew = 5000, kLength = kBytes - 2 * kSkew;
  RunPair(
      [](Side &side) {
        char *memory = Map(MAP_PRIVATE);
        side.Offer(memory);
        for (char round : {1, 2}) {
          memset(memory, round, kLength);
          side.Meet();
          EXPECT_EQ(side.Request(IBV_WR_RDMA_WRITE, 0, kLength), IBV_WC_SUCCESS);
          memset(memory, 0, kLength);
          EXPECT_EQ(side.Request(IBV_WR_RDMA_READ, 0, kLength), IBV_WC_SUCCESS);
          EXPECT_TRUE(Holds(memory, kLength, round));
          side.Meet();
        }
        EXPECT_EQ(wire_bytes_by(WIRE_MAPPED), 4 * kLength);
        EXPECT_EQ(side.Request(IBV_WR_RDMA_WRITE, 1, kLength), IBV_WC_REM_ACCESS_ERR);
      },
      [](Side &side) {
        char *memory[] = {Map(MAP_SHARED), Map(MAP_SHARED)};
        for (char *start : memory) {
          side.Offer(start + kSkew, kLength);
          side.Meet();
          side.Meet();
        }
        for (int i : {0, 1}) {
          EXPECT_TRUE(Holds(memory[i], kSkew, 0));
          EXPECT_TRUE(Holds(memory[i] + kSkew, kLength, i + 1));
          EXPECT_TRUE(Holds(memory[i] + kSkew + kLength, kSkew, 0));
        }
      });
}

TEST_F(Mapped, AStoppedSenderLeavesDeregisteredMemoryAlone) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer holds a signal back until the copy is over";
#endif
  constexpr size_t kLong = 16 << 20;
  for (int round = 0; round < 10; round++) {
    RunPair(
        [](Side &side) {
          side.Offer(static_cast<char *>(memset(Map(MAP_PRIVATE, kLong), 1, kLong)), kLong);
          side.Meet();
          ibv_wc_status status;
          while ((status = side.Request(IBV_WR_RDMA_WRITE, 0, kLong)) == IBV_WC_SUCCESS) continue;
          EXPECT_EQ(status, IBV_WC_REM_ACCESS_ERR);
          side.Meet();
        },
        [](Side &side) {
          char *memory = Map(MAP_SHARED, kLong);
          side.Offer(memory, kLong);
          side.Meet();
          Await([&] { return *static_cast<volatile char *>(memory); });
          side.StopPeer();
          side.Withdraw();
          memset(memory, 0, kLong);
          side.ContinuePeer();
          side.Meet();
          EXPECT_EQ(memchr(memory, 1, kLong), nullptr);
        });
  }
}

TEST(Private, SmallWritesGoInParcels) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP() << "a parcel needs both NIC threads to run at once";
  constexpr size_t kSmall = 4096;
  RunPair(
      [](Side &side) {
        char *memory = Map(MAP_PRIVATE);
        side.Offer(memory);
        side.Meet();
        for (char round = 1; wire_bytes_by(WIRE_IN_PARCELS) < 10 * kSmall; round ^= 3) {
          memset(memory, round, kSmall);
          EXPECT_EQ(side.Request(IBV_WR_RDMA_WRITE, 0, kSmall), IBV_WC_SUCCESS);
          memset(memory, 0, kSmall);
          EXPECT_EQ(side.Request(IBV_WR_RDMA_READ, 0, kSmall), IBV_WC_SUCCESS);
          EXPECT_TRUE(Holds(memory, kSmall, round));
        }
      },
      [](Side &side) {
        side.Offer(Map(MAP_PRIVATE));
        side.Meet();
      });
}

TEST(Private, AWriteReachesAStoppedReceiver) {
  RunPair(
      [](Side &side) {
        side.Offer(static_cast<char *>(memset(Map(MAP_PRIVATE), 7, kBytes)));
        side.Meet();
        side.StopPeer();
        EXPECT_EQ(side.Request(IBV_WR_RDMA_WRITE, 0, 100), IBV_WC_SUCCESS);
        EXPECT_EQ(wire_bytes_by(WIRE_BY_SYSTEM_CALL), 100U);
        side.ContinuePeer();
        side.Meet();
      },
      [](Side &side) {
        char *memory = Map(MAP_PRIVATE);
        side.Offer(memory);
        side.Meet();
        side.Meet();
        EXPECT_TRUE(Holds(memory, 100, 7));
        EXPECT_EQ(memory[100], 0);
      });
}

// The sender writes each round's number to every byte of two buffers, until the receiver has seen both a
// write and the pair of writes out of order. `piece` is the least that the wire is to land by itself.
void ExpectShuffledWrites(int sharing, size_t piece) {
  constexpr size_t kWrite = 256;
  auto *seen = reinterpret_cast<std::atomic<bool> *>(Map(MAP_SHARED));
  RunPair(
      [&](Side &side) {
        ASSERT_TRUE(wire_set_faults("shuffle=1"));
        char *memory = Map(MAP_PRIVATE);
        side.Offer(memory);
        side.Meet();
        for (uint32_t round = 1; !*seen; round++) {
          std::fill_n(reinterpret_cast<uint32_t *>(memory), 2 * kWrite / 4, round);
          for (size_t at : {size_t{0}, kWrite}) side.Post(IBV_WR_RDMA_WRITE, at, at, kWrite);
          for (int i = 0; i < 2; i++) EXPECT_EQ(side.Completion(), IBV_WC_SUCCESS);
        }
        side.Meet();
      },
      [&](Side &side) {
        char *memory = Map(sharing);
        side.Offer(memory);
        side.Meet();
        auto overtook = [&](size_t later, size_t earlier) {
          auto *words = reinterpret_cast<std::atomic<uint32_t> *>(memory);
          uint32_t round = words[later / 4];
          return round > words[earlier / 4];
        };
        for (bool pieces = false, writes = false; !pieces || !writes; sched_yield()) {
          pieces |= overtook(piece, 0);
          writes |= overtook(kWrite, kWrite - 4);
        }
        *seen = true;
        side.Meet();
      });
}

TEST_F(Mapped, AReaderSeesShuffledWordsAndWritesOutOfOrder) { ExpectShuffledWrites(MAP_SHARED, 4); }
TEST(Private, AReaderSeesShuffledPiecesAndWritesOutOfOrder) { ExpectShuffledWrites(MAP_PRIVATE, 8); }

TEST(Shuffle, ACompletionMeansThatAllEarlierWritesHaveLanded) {
  struct Write {
    size_t from, to, bytes;
  };
  // The third overwrites a part of the first.
  static constexpr Write kWrites[] = {
      {0, 3, 70001}, {9, 80000, 1}, {501, 4000, 999}, {7, 90002, 4097}, {0, 0, 0}};
  char *source = Map(MAP_SHARED), *expected = Map(MAP_SHARED);
  for (size_t i = 0; i < kBytes; i++) source[i] = static_cast<char>(1 + i % 251);
  for (Write w : kWrites) memcpy(expected + w.to, source + w.from, w.bytes);
  for (int sharing : {MAP_SHARED, MAP_PRIVATE})
    RunPair(
        [&](Side &side) {
          ASSERT_TRUE(wire_set_faults("shuffle=2"));
          side.Offer(source);
          side.Meet();
          for (Write w : kWrites) side.Post(IBV_WR_RDMA_WRITE, w.from, w.to, w.bytes);
          for (size_t i = 0; i < std::size(kWrites); i++) EXPECT_EQ(side.Completion(), IBV_WC_SUCCESS);
          side.Meet();
          EXPECT_EQ(side.Request(IBV_WR_RDMA_WRITE, 1, kBytes - 1), IBV_WC_REM_ACCESS_ERR);
          side.Meet();
        },
        [&](Side &side) {
          char *memory = Map(sharing);
          side.Offer(memory, kBytes - 1);
          side.Meet();
          side.Meet();
          side.Meet();
          EXPECT_EQ(memcmp(memory, expected, kBytes), 0);
        });
}

TEST(Threads, EachRootCanHaveItsOwn) {
  auto *cards = reinterpret_cast<Card *>(Map(MAP_SHARED));
  RunApart({[&] {
    setenv("WIRE_THREADS", "2", 1);
    for (int root : {0, 1}) {
      Side loop(&cards[root], &cards[root], root);
      loop.Offer(Map(MAP_PRIVATE));
      EXPECT_EQ(loop.Request(IBV_WR_RDMA_WRITE, 0, 0), IBV_WC_SUCCESS);
      int nics = 0;
      for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        nics += name == "wire-nic";
      }
      EXPECT_EQ(nics, root + 1);
    }
  }});
}

TEST(Port, HasOnlyTheDefaultPartition) {
  RunApart({[] {
    ibv_context *context = Open(0);
    __be16 key = 0;
    EXPECT_EQ(ibv_query_pkey(context, 1, 0, &key), 0);
    EXPECT_EQ(key, 0xffff);
    EXPECT_EQ(ibv_query_pkey(context, 1, 1, &key), -1);
  }});
}

}  // namespace
