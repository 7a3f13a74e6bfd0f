#include "tests/fuzz/outside.h"

#include <cstdarg>
#include <utility>

#include "base/clock.h"
#include "base/log.h"

namespace fuzz {

thread_local Outside *outside;

Outside::Outside(const uint8_t *data, size_t size) : input(data, size), now(1000 * ARX_SECOND) {
  outside = this;
  arx_log_set_sink([](arx_log_level, const char *line) { return RequirePlain(line), true; });
}

Outside::~Outside() { outside = nullptr; }

std::string Outside::Capture(const std::function<void()> &print) {
  char *text = nullptr;
  size_t bytes = 0;
  FILE *terminal = std::exchange(stdout, open_memstream(&text, &bytes));
  print();
  fclose(std::exchange(stdout, terminal));
  std::string printed(text, bytes);
  std::replace(text, text + bytes, '\n', ' ');
  RequirePlain({text, bytes});
  free(text);
  return printed;
}

}  // namespace fuzz

using fuzz::outside;

extern "C" {

int __real_clock_gettime(clockid_t clock, timespec *time);
int __real_nanosleep(const timespec *span, timespec *left);

int __wrap_clock_gettime(clockid_t clock, timespec *time) {
  if (!outside) return __real_clock_gettime(clock, time);
  *time = arx_timespec(outside->now += ARX_US);
  return 0;
}

int __wrap_nanosleep(const timespec *span, timespec *left) {
  if (!outside) return __real_nanosleep(span, left);
  outside->now += std::max(outside->shortest_sleep, span->tv_sec * ARX_SECOND + span->tv_nsec);
  outside->on_sleep();
  return 0;
}

int __wrap_arx_say(int status, const char *format, ...) {
  char line[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fuzz::RequirePlain(line);
  fuzz::Require(std::string_view(line) != "out of memory", "a report could not be made");
  return status;
}
}
