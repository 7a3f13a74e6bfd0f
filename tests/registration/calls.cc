// Registers and releases buffers on a simulated pair, for `check` to count the instructions of.
//
//   registration_calls HELD:FLOWS...
//
// Each phase prints its name, its case, its calls and the nanoseconds of one, and then calls EndOfPhase.
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>

#include "tests/transport/sim/stream.h"

namespace {

long registered;  // with the device

// The simulation's verbs search for a free key, which would be counted too. Nothing is sent with these keys.
const arx_verbs *FlatVerbs() {
  static const arx_verbs verbs = [] {
    arx_verbs made = *sim::Verbs();
    made.reg_mr = [](ibv_pd *pd, void *start, size_t bytes, int access) {
      if (bytes > 1) return sim::Verbs()->reg_mr(pd, start, bytes, access);
      registered++;
      return new ibv_mr{pd->context, pd, start, bytes};
    };
    made.dereg_mr = [](ibv_mr *mr) {
      if (mr->length > 1) return sim::Verbs()->dereg_mr(mr);
      registered--;
      delete mr;
      return 0;
    };
    return made;
  }();
  return &verbs;
}

void Require(bool holds, const char *what) {
  if (!holds) throw std::runtime_error(what);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" arx_fabric *__real_inside_new(const arx_host *host);
extern "C" arx_fabric *__wrap_inside_new(const arx_host *host) {
  arx_host flat = *host;
  flat.verbs = FlatVerbs;
  return __real_inside_new(&flat);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

extern "C" __attribute__((noinline)) void StartOfPhase() { fflush(stderr); }
extern "C" __attribute__((noinline)) void EndOfPhase() { fflush(stdout); }

namespace {

class Case {
 public:
  Case(arx_flow *flow, const char *name, size_t held) : flow_(flow), name_(name), held_(held) {}

  void Run() {
    std::vector<arx_region *> regions = Register("register");
    const long once = registered;
    Require(once >= static_cast<long>(held_), "the buffers were not registered with the device");
    std::vector<arx_region *> again = Register("register-again");
    Release("release-shared", again);
    Require(registered == once, "a buffer's second registration was not shared with its first");
    Release("release-oldest-first", regions);
    Require(!registered, "a registration was left");

    regions = Register("register-anew");
    std::shuffle(regions.begin(), regions.end(), std::mt19937_64(held_));
    Release("release-in-any-order", regions);
    Require(!registered, "a registration was left");

    held_ = 100;
    malloc_trim(0);  // or the first large allocation may merge all that was just freed
    Phase("listen-and-close", [](size_t) {
      char handle[ARX_HANDLE_BYTES];
      arx_flow *flow;
      arx_error error;
      Require(!arx_listen(0, handle, &flow, &error), error.text);
      arx_flow_close(flow, nullptr);
    });
  }

 private:
  template <typename Call>
  void Phase(const char *phase, Call call) {
    StartOfPhase();
    auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < held_; i++) call(i);
    std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    printf("%s %s %zu %.0f\n", phase, name_, held_, time.count() / static_cast<double>(held_));
    EndOfPhase();
  }

  // Their addresses are aligned as large buffers' are, and nothing touches them.
  std::vector<arx_region *> Register(const char *phase) {
    std::vector<arx_region *> regions(held_);
    arx_error error;
    Phase(phase, [&](size_t i) {
      void *start = reinterpret_cast<void *>((i + 1) << 21);  // NOLINT(performance-no-int-to-ptr)
      Require(!arx_register(flow_, start, 1, &regions[i], &error), error.text);
    });
    return regions;
  }

  void Release(const char *phase, const std::vector<arx_region *> &regions) {
    Phase(phase, [&](size_t i) { arx_deregister(flow_, regions[i]); });
  }

  arx_flow *flow_;
  const char *name_;
  size_t held_;
};

}  // namespace

int main(int count, char **arguments) try {
  sim::World world(1);
  world.Cable("chain", 2);
  sim::Process &from = world.Start(0), &to = world.Start(1);
  sim::Stream &stream = sim::Flow(from, to);
  stream.Run({1, 0, 512});
  stream.receiver.Deregister();
  for (int i = 1; i < count; i++) {
    char *rest;
    size_t held = strtoul(arguments[i], &rest, 10), flows = strtoul(rest + (*rest == ':'), nullptr, 10);
    while (to.Count().flows < flows) sim::Stream::Listen(from, to);
    to.Do([&] { Case(stream.receiver.flow, arguments[i], held).Run(); });
  }
  return 0;
} catch (const std::exception &failure) {
  fprintf(stderr, "%s\n", failure.what());
  return 1;
}
