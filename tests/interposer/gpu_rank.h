// One rank of a job on a real GPU, as tests/rig/ranks starts it under `arx run`.
#ifndef ARX_TESTS_INTERPOSER_GPU_RANK_H
#define ARX_TESTS_INTERPOSER_GPU_RANK_H

#include <arpa/inet.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "nccl/api.h"

extern "C" nccl_result ncclGetUniqueId(nccl_id *id);

// For a step without which the other ranks could only wait.
#define REQUIRE(call) require(call, #call, __LINE__)

inline int number_from(const char *variable) {
  const char *value = std::getenv(variable);
  return value ? static_cast<int>(std::strtol(value, nullptr, 10)) : -1;
}

inline const int rank = number_from("RANK"), world = number_from("WORLD_SIZE");

inline void require(int result, const char *call, int line) {
  if (!result) return;
  std::printf("rank %d, line %d: %s gave %d (%s)\n", rank, line, call, result, ncclGetLastError(nullptr));
  std::fflush(stdout);
  _exit(1);
}

template <typename Condition>
bool times_out(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return true;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return false;
}

inline void finish(cudaStream_t stream) {
  REQUIRE(times_out([stream] { return cudaStreamQuery(stream) != cudaErrorNotReady; }));
  REQUIRE(cudaStreamSynchronize(stream));
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Collective: rank 0 makes the id, and sends it to the others over TCP.
inline nccl_id shared_id() {
  static std::vector<int> peers;
  if (peers.empty()) {
    sockaddr_in master{AF_INET, htons(number_from("MASTER_PORT"))};
    const char *host = std::getenv("MASTER_ADDR");
    REQUIRE(!host || inet_pton(AF_INET, host, &master.sin_addr) != 1);
    const auto *address = reinterpret_cast<sockaddr *>(&master);
    const int own = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    if (rank == 0) {
      setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
      REQUIRE(bind(own, address, sizeof master) || listen(own, world));
      while (static_cast<int>(peers.size()) < world - 1) peers.push_back(accept(own, nullptr, nullptr));
    } else {
      REQUIRE(times_out([&] { return connect(own, address, sizeof master) == 0; }));
      peers.push_back(own);
    }
  }
  nccl_id id{};
  if (rank == 0) REQUIRE(ncclGetUniqueId(&id));
  for (const int peer : peers)
    REQUIRE((rank ? recv(peer, &id, sizeof id, MSG_WAITALL) : send(peer, &id, sizeof id, MSG_NOSIGNAL)) !=
            sizeof id);
  return id;
}

inline nccl_comm new_comm() {
  nccl_comm comm = nullptr;
  REQUIRE(ncclCommInitRank(&comm, world, shared_id(), rank));
  return comm;
}

#endif
