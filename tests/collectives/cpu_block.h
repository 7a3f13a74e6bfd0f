// The threads of a CUDA block on the CPU.
//
// Each is a fiber that runs alone until its next barrier, and a seed decides after each barrier whether
// thread 0 goes first or last. That is the worst timing that a GPU could have, so a missing barrier gives a
// wrong result on every run. Sanitizers cannot follow fibers; under them, a block has one thread.
#ifndef ARX_TESTS_COLLECTIVES_CPU_BLOCK_H
#define ARX_TESTS_COLLECTIVES_CPU_BLOCK_H

#include <ucontext.h>

#include <functional>
#include <memory>
#include <random>
#include <utility>

#ifndef CPU_BLOCK_THREADS
#define CPU_BLOCK_THREADS 1
#endif

class CpuBlock {
 public:
  static constexpr unsigned kThreads = CPU_BLOCK_THREADS;

  // Runs `kernel` on every thread of a block, within the calling thread.
  static void run(unsigned seed, const std::function<void()> &kernel) {
    if (kThreads == 1) return kernel();
    CpuBlock block(kernel);
    current_ = &block;
    std::mt19937 random(seed);
    while (block.run_to_barrier(random() % 2)) continue;
    current_ = nullptr;
  }

  static unsigned thread() { return kThreads == 1 ? 0 : current_->running_; }

  // A barrier. Returns whether any thread has passed true.
  static bool any(bool mine) {
    if (kThreads == 1) return mine;
    CpuBlock &block = *current_;
    block.any_arriving_ |= mine;
    swapcontext(&block.fibers_[block.running_].context, &block.scheduler_);
    return block.any_at_last_barrier_;
  }

 private:
  static constexpr size_t kStackBytes = 120 << 10;  // small enough for malloc to reuse

  struct Fiber {
    ucontext_t context;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    bool ended = false;
  };

  explicit CpuBlock(const std::function<void()> &kernel) : kernel_(kernel) {
    for (Fiber &fiber : fibers_) prepare(fiber);
  }

  void prepare(Fiber &fiber) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler_;
    makecontext(&fiber.context, enter, 0);
  }

  static void enter() {
    current_->kernel_();
    current_->fibers_[current_->running_].ended = true;
  }

  // Returns whether a thread is left. As on a GPU, one that has ended counts as having arrived.
  bool run_to_barrier(bool backwards) {
    unsigned ended = 0;
    for (unsigned i = 0; i < kThreads; i++) ended += resume(backwards ? kThreads - 1 - i : i);
    any_at_last_barrier_ = std::exchange(any_arriving_, false);
    return ended < kThreads;
  }

  bool resume(unsigned thread) {
    running_ = thread;
    if (!fibers_[thread].ended) swapcontext(&scheduler_, &fibers_[thread].context);
    return fibers_[running_].ended;
  }

  static inline thread_local CpuBlock *current_;
  const std::function<void()> &kernel_;
  Fiber fibers_[kThreads];
  ucontext_t scheduler_{};
  unsigned running_ = 0;
  bool any_arriving_ = false, any_at_last_barrier_ = false;
};

#endif
