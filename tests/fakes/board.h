// Shared memory on which the ranks of a mock communicator show each other their data.
#ifndef ARX_TESTS_FAKES_BOARD_H
#define ARX_TESTS_FAKES_BOARD_H

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>

// Whether MOCK_FAULT is `name`, which strikes rank 1.
inline bool Suffers(int rank, const char *name) {
  const char *fault = getenv("MOCK_FAULT");
  return rank == 1 && fault != nullptr && strcmp(fault, name) == 0;
}

class Board {
 public:
  static std::string NewName() {
    static int made = 0;
    return "/arx-bench-mock-" + std::to_string(getpid()) + "-" + std::to_string(made++);
  }

  Board(const char *name, int own_rank, int ranks) : rank(own_rank), world(ranks) {
    const size_t bytes = kSlot * (ranks + 1);
    const int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) abort();
    memory_ = static_cast<char *>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    Meet();
    shm_unlink(name);
  }

  // Returns once all ranks have shown theirs.
  void Show(const void *data, size_t bytes) {
    if (bytes > kSlot) abort();
    Meet();
    memcpy(memory_ + kSlot * (rank + 1), data, bytes);
    Meet();
  }

  const char *Of(int other) const { return memory_ + kSlot * (other + 1); }

  const int rank, world;

 private:
  static constexpr size_t kSlot = 16 << 20;

  void Meet() {
    auto *arrivals = reinterpret_cast<std::atomic<long> *>(memory_);
    goal_ += world;
    for (++*arrivals; *arrivals < goal_;) usleep(50);
  }

  char *memory_;
  long goal_ = 0;
};

#endif
