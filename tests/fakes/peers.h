// The other ranks of a mock NCCL's communicator, each in a process of its own.
#ifndef ARX_TESTS_FAKES_PEERS_H
#define ARX_TESTS_FAKES_PEERS_H

#include <memory>

#include "tests/fakes/world.h"

namespace mock {

struct Call {
  std::string function;  // "AllReduce", "Send"
  const void *in;
  void *out;
  size_t count;
  int type;
  arx_stream stream;
  int peer;
};

struct Peers {
  virtual ~Peers() = default;
  virtual void Run(const std::vector<Call> &calls) = 0;  // one collective, or a group's send and receive
};

// Null in an NCCL that is linked without peers.cc.
__attribute__((weak)) nccl_result join_peers(const nccl_id &id, int rank, int ranks, const Config *config,
                                             std::unique_ptr<Peers> *peers);

}  // namespace mock

#endif
