#include "tests/transport/agent/census.h"

#include <dirent.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <malloc.h>
#include <netinet/in.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <vector>

#include "base/clock.h"

namespace {

std::atomic<long> allocations, scans, held_scans;
std::atomic<bool> scans_held;
thread_local bool exempt;

void Count() {
  if (!exempt) allocations.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                                         void (*)(const volatile void *));
extern "C" size_t __sanitizer_get_current_allocated_bytes();

static void Hook() {
  __sanitizer_install_malloc_and_free_hooks([](const volatile void *, size_t) { Count(); },
                                            [](const volatile void *) {});
}

static size_t HeapBytes() { return __sanitizer_get_current_allocated_bytes(); }
#else
extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);
void *malloc(size_t bytes) { return Count(), __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return Count(), __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return Count(), __libc_realloc(old, bytes); }
void *aligned_alloc(size_t alignment, size_t bytes) { return Count(), __libc_memalign(alignment, bytes); }
}

static void Hook() {}
static size_t HeapBytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }
#endif

extern "C" int getifaddrs(ifaddrs **list) noexcept {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libarx-fabric")) {
    scans++;
    if (scans_held) {
      for (held_scans++; scans_held;) arx_sleep(ARX_MS);
      held_scans--;
    }
  }
  return reinterpret_cast<decltype(&getifaddrs)>(dlsym(RTLD_NEXT, "getifaddrs"))(list);
}

namespace rig {
namespace {

std::vector<int> NumbersIn(const char *folder) {
  std::vector<int> numbers;
  DIR *listing = opendir(folder);
  while (const dirent *entry = readdir(listing))
    if (entry->d_name[0] != '.') numbers.push_back(std::stoi(entry->d_name));
  closedir(listing);
  return numbers;
}

std::string NameOf(int thread) {
  std::string name;
  std::ifstream("/proc/self/task/" + std::to_string(thread) + "/comm") >> name;
  return name;
}

long CpuNanoseconds(int thread) {
  constexpr unsigned kThreadSchedulerClock = 6;  // as pthread_getcpuclockid encodes it
  timespec used = {};
  clock_gettime(static_cast<clockid_t>(~static_cast<unsigned>(thread) << 3 | kThreadSchedulerClock), &used);
  return used.tv_sec * static_cast<long>(ARX_SECOND) + used.tv_nsec;
}

}  // namespace

void CountAllocations() {
  exempt = true;
  Hook();
}

void TakeCensus(Census *census) {
  census->heap_bytes = static_cast<long>(HeapBytes());
  census->allocations = allocations;
  census->scans = scans;
  census->held_scans = held_scans;
  census->descriptors = static_cast<long>(NumbersIn("/proc/self/fd").size());
  census->clock_ns = static_cast<long>(arx_now());
  for (int thread : NumbersIn("/proc/self/task")) {
    census->threads++;
    if (NameOf(thread) != "wire-nic") census->cpu_ns += CpuNanoseconds(thread);
  }
}

std::string CoresOf(const std::string &name) {
  for (int thread : NumbersIn("/proc/self/task")) {
    if (NameOf(thread) != name) continue;
    std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
    for (std::string word; status >> word;)
      if (word == "Cpus_allowed_list:" && status >> word) return word;
  }
  return "";
}

void HoldScans(bool held) { scans_held = held; }

std::string ListeningPorts() {
  std::string ports;
  for (int fd : NumbersIn("/proc/self/fd")) {
    int listens = 0;
    sockaddr_in6 address = {};
    socklen_t bytes = sizeof listens, address_bytes = sizeof address;
    if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &bytes) && listens &&
        !getsockname(fd, reinterpret_cast<sockaddr *>(&address), &address_bytes) &&
        address.sin6_family != AF_UNIX)
      ports += " " + std::to_string(ntohs(address.sin6_port));  // IPv4 has its port in the same place
  }
  return ports;
}

}  // namespace rig
