// fused_kernels/device/device.h on the CPU: a launch runs the kernel's own code, on a thread for each
// resident block, and waits.
#include "tests/collectives/cpu_device.h"

#include <sys/mman.h>

#include <thread>
#include <vector>

#include "fused_kernels/device/device.h"
#include "tests/collectives/cpu.h"

#include "fused_kernels/device/variants.cuh"

namespace {

template <arx_kernel kKernel, arx_dtype kType, bool kFp8, arx_form kForm>
struct Entry {
  static auto get() { return &arx::run_block<kKernel, kType, kFp8, kForm>; }
};

}  // namespace

uint64_t cpu_device::pauses() { return arx::pauses; }
void cpu_device::delay_next_slot_read(uint64_t ns) { arx::slot_read_delay_ns = ns; }

extern "C" {
arx_status __real_arx_init_exchange(void *builder, arx_exchange exchange, uint64_t first, arx_error *error);

arx_status __wrap_arx_init_exchange(void *builder, arx_exchange exchange, uint64_t first, arx_error *error) {
  return __real_arx_init_exchange(builder, exchange, cpu_device::first_round + first, error);
}
}

arx_status arx_device_open(arx_device *device, arx_error * /*error*/) {
  device->overlaps = true;  // so that large calls have helpers
  return ARX_OK;
}

arx_status arx_device_allocate(arx_device *device, size_t pinned_bytes, const arx_counters *counters,
                               arx_error *error) {
  device->counters = new arx_counters(*counters);
  for (uint64_t &next : device->counters->next) next += cpu_device::first_round;
  // A shared mapping, as CUDA's pinned memory is. A line before it has the mapping's size.
  const size_t bytes = ARX_LINE + pinned_bytes;
  void *mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  *static_cast<size_t *>(mapping) = bytes;
  device->pinned = static_cast<char *>(mapping) + ARX_LINE;
  return ARX_OK;
}

// Launches take turns at having all their blocks resident, three, or one, as on a GPU with other work.
arx_status arx_device_launch(const arx_device * /*device*/, const arx_launch *launch, arx_stream /*stream*/,
                             void * /*launched*/, arx_error *error) {
  constexpr unsigned kResident[] = {ARX_MAX_BLOCKS, 3, ARX_MAX_BLOCKS, ARX_MAX_BLOCKS, 1};
  const uint64_t number = arx::increment(&arx::launches);
  const uint64_t resident = arx_min(launch->blocks, kResident[number % 5]);
  const auto kernel = arx::select_kernel<Entry>(launch->kernel, launch->dtype, launch->moe.scales != nullptr,
                                                launch->plan.form);
  const unsigned leads = launch->blocks - launch->helpers;
  uint64_t started = 0;
  const auto multiprocessor = [&] {
    for (uint64_t block = 0; (block = arx::increment(&started)) < launch->blocks;) {
      arx_launch grid = *launch;
      grid.first_block = block < leads ? 0 : leads;
      arx::this_block = block - grid.first_block;
      CpuBlock::run(number * ARX_MAX_BLOCKS + block, [&] { kernel(grid); });
    }
  };
  std::vector<std::thread> others;
  while (others.size() + 1 < resident) others.emplace_back(multiprocessor);
  multiprocessor();
  for (std::thread &other : others) other.join();
  const arx_counters *counters = launch->dev_comm.counters;
  if (launch->plan.rounds && (counters->tickets || counters->staged || counters->invited_at))
    return arx_fail(error, ARX_ERROR_CUDA, "the kernel did not ready its counters for the next launch");
  return arx::ended_context ? arx_fail(error, ARX_ERROR_CUDA, "unspecified launch failure") : ARX_OK;
}

arx_status arx_device_wait(const arx_device * /*device*/, arx_error * /*error*/) { return ARX_OK; }

void arx_device_close(arx_device *device) {
  delete device->counters;
  if (!device->pinned) return;
  void *mapping = static_cast<char *>(device->pinned) - ARX_LINE;
  munmap(mapping, *static_cast<size_t *>(mapping));
}
