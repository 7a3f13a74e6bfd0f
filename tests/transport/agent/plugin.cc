#include "tests/transport/agent/plugin.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <stdexcept>

// For the members that the two tables have in common.
#define EITHER(member) (v8_ ? v8_->member : v11_->member)

namespace rig {
namespace {

// NOLINTNEXTLINE(cert-dcl50-cpp): NCCL's logger is variadic
void Log(int level, unsigned long, const char *, int, const char *format, ...) {
  const char *debug = getenv("NCCL_DEBUG");
  if (!debug || (level != 2 && strcmp(debug, "INFO") != 0)) return;
  char line[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "NCCL %s %s\n", level == 2 ? "WARN" : "INFO", line);
}

// NCCL's structure arrives uninitialised, and the plugin must offer one device for host memory.
template <typename Properties>
int Describe(nccl_result (*devices)(int *), nccl_result (*get_properties)(int, Properties *),
             Properties *found) {
  int count = -1;
  std::memset(found, 0xa5, sizeof *found);
  if (int result = devices(&count)) return result;
  if (int result = get_properties(0, found)) return result;
  if (count != 1 || !std::strlen(found->name) || (found->pci_path && found->pci_path[0] != '/') ||
      found->memory_kinds != NCCL_HOST_MEMORY || found->megabits <= 0 || found->max_recvs != 1 ||
      found->device_type != 0 || found->device_version != 0 || found->latency_us < 0)
    throw std::runtime_error("the device's properties break NCCL's contract");
  return NCCL_SUCCESS;
}

}  // namespace

Plugin::~Plugin() {
  while (library_ && !tuned_.empty()) Untune(tuned_.begin()->first);
}

void Plugin::Load(const std::string &path, long version) {
  if (const char *interposer = getenv("AGENT_INTERPOSER")) dlopen(interposer, RTLD_NOW);
  library_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *table = library_ ? dlsym(library_, ("ncclNetPlugin_v" + std::to_string(version)).c_str()) : nullptr;
  if (!table) throw std::runtime_error(dlerror());
  v8_ = version == 8 ? static_cast<nccl_net_v8 *>(table) : nullptr;
  v11_ = version == 8 ? nullptr : static_cast<nccl_net_v11 *>(table);
}

void Plugin::Unload() {
  dlclose(library_);
  library_ = nullptr;
}

int Plugin::Init() {
  static uint64_t communicators;
  void *context = nullptr;
  int traffic_class = -1;
  int result = v8_ ? v8_->init(Log) : v11_->init(&context, ++communicators, &traffic_class, Log, nullptr);
  if (result) {
    if (v11_) v11_->finalize(context);  // as NCCL 2.28 does
    return result;
  }
  contexts_.push_back(context);
  nccl_properties_v8 old;
  if (v8_) return Describe(v8_->devices, v8_->get_properties, &old);
  nccl_properties_v11 found;
  result = Describe(v11_->devices, v11_->get_properties, &found);
  auto in_range = [](size_t bytes) { return bytes >= 1 && bytes <= size_t{1} << 40; };
  if (!result && (found.member_count != 1 || found.members[0] != 0 || !in_range(found.max_p2p_bytes) ||
                  !in_range(found.max_collective_bytes)))
    throw std::runtime_error("the device's v11 properties break NCCL's contract");
  return result;
}

int Plugin::Finalize() {
  void *context = contexts_.at(0);
  contexts_.pop_front();
  return v11_ ? v11_->finalize(context) : NCCL_SUCCESS;
}

int Plugin::Tune(int communicator, size_t ranks) {
  tuner_ = static_cast<nccl_tuner_v5 *>(dlsym(library_, "ncclTunerPlugin_v5"));
  if (!tuner_) throw std::runtime_error(dlerror());
  return tuner_->init(&tuned_[communicator], communicator, ranks, ranks, Log, nullptr, nullptr);
}

int Plugin::Price(int communicator, Costs *costs) const {
  const int all_reduce = 4;
  int channels = 0;
  int result =
      tuner_->choose(tuned_.at(communicator), all_reduce, 8192, 1, costs->front().data(),
                     static_cast<int>(costs->size()), static_cast<int>(costs->front().size()), 0, &channels);
  if (channels) throw std::runtime_error("the net plugin's tuner has chosen the channels");
  return result;
}

int Plugin::Untune(int communicator) { return tuner_->finalize(tuned_.extract(communicator).mapped()); }

int Plugin::Listen(void *handle, void **listener) const {
  return v8_ ? v8_->listen(0, handle, listener) : v11_->listen(context(), 0, handle, listener);
}

int Plugin::Connect(void *context, void *handle, void **sender) const {
  void *device = nullptr;
  return v8_ ? v8_->connect(0, handle, sender, &device) : v11_->connect(context, 0, handle, sender, &device);
}

int Plugin::Accept(void *listener, void **receiver) const {
  void *device = nullptr;
  return EITHER(accept)(listener, receiver, &device);
}

int Plugin::Register(void *comm, void *data, size_t bytes, void **mr) const {
  return EITHER(reg_mr)(comm, data, bytes, NCCL_HOST_MEMORY, mr);
}

int Plugin::Deregister(void *comm, void *mr) const { return EITHER(dereg_mr)(comm, mr); }

int Plugin::Send(void *comm, void *data, size_t bytes, void *mr, void **request) const {
  return v8_ ? v8_->isend(comm, data, static_cast<int>(bytes), 0, mr, request)
             : v11_->isend(comm, data, bytes, 0, mr, nullptr, request);
}

int Plugin::Receive(void *comm, void *data, size_t capacity, void *mr, void **request) const {
  int tag = 0, narrow = static_cast<int>(capacity);
  void *profile = nullptr;
  return v8_ ? v8_->irecv(comm, 1, &data, &narrow, &tag, &mr, request)
             : v11_->irecv(comm, 1, &data, &capacity, &tag, &mr, &profile, request);
}

int Plugin::Test(void *request, int *done, int *bytes) const { return EITHER(test)(request, done, bytes); }
int Plugin::CloseListener(void *listener) const { return EITHER(close_listen)(listener); }
int Plugin::Close(void *comm, bool sends) const {
  return (sends ? EITHER(close_send) : EITHER(close_recv))(comm);
}

}  // namespace rig
