// The built plugin, called as NCCL calls it, through either of its tables.
#ifndef ARX_TESTS_TRANSPORT_AGENT_PLUGIN_H
#define ARX_TESTS_TRANSPORT_AGENT_PLUGIN_H

#include <dlfcn.h>

#include <deque>
#include <map>
#include <string>

#include "nccl/net_abi.h"
#include "nccl/tuner_abi.h"
#include "tests/transport/protocol.h"

// Finds a function of the fabric or the wire, or gives null.
#define FIND(library, name) ((library) ? reinterpret_cast<decltype(&(name))>(dlsym(library, #name)) : nullptr)

namespace rig {

class Plugin {
 public:
  Plugin() = default;
  Plugin(const Plugin &) = delete;
  Plugin &operator=(const Plugin &) = delete;
  ~Plugin();

  void Load(const std::string &path, long version);
  void Unload();
  void *library() const { return library_; }

  // Each successful Init stands for a communicator. Connections belong to the newest.
  int Init();
  int Finalize();
  void *context() const { return contexts_.back(); }

  // The tuner that NCCL finds in this library.
  int Tune(int communicator, size_t ranks);
  int Price(int communicator, Costs *costs) const;
  int Untune(int communicator);

  int Listen(void *handle, void **listener) const;
  int Connect(void *context, void *handle, void **sender) const;
  int Accept(void *listener, void **receiver) const;
  int Register(void *comm, void *data, size_t bytes, void **mr) const;
  int Deregister(void *comm, void *mr) const;
  int Send(void *comm, void *data, size_t bytes, void *mr, void **request) const;
  int Receive(void *comm, void *data, size_t capacity, void *mr, void **request) const;
  int Test(void *request, int *done, int *bytes) const;
  int CloseListener(void *listener) const;
  int Close(void *comm, bool sends) const;

 private:
  void *library_ = nullptr;
  const nccl_net_v8 *v8_ = nullptr;
  const nccl_net_v11 *v11_ = nullptr;
  const nccl_tuner_v5 *tuner_ = nullptr;
  std::deque<void *> contexts_;
  std::map<int, void *> tuned_;
};

}  // namespace rig
#endif
