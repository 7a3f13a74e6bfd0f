// A stream that runs its work at once, on a clock that the work advances: timings in tests are exact.
#ifndef ARX_TESTS_BENCH_MOCK_STREAM_H
#define ARX_TESTS_BENCH_MOCK_STREAM_H

#include <cstdlib>
#include <functional>
#include <vector>

struct CUstream_st {
  double now_us = 0;
  std::vector<std::function<void()>> *capture = nullptr;

  // With MOCK_NO_DATA only the clock runs, so that large sizes cost nothing.
  void Submit(double us, const std::function<void()> &work) {
    static const bool has_data = getenv("MOCK_NO_DATA") == nullptr;
    auto step = [this, us, work] {
      if (has_data) work();
      now_us += us;
    };
    if (capture != nullptr)
      capture->emplace_back(step);
    else
      step();
  }
};

#endif
