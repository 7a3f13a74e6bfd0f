#include <cstring>

#include "tests/collectives/backend.h"

namespace backend {

std::string start() { return ""; }
bool is_gpu() { return false; }
arx_stream stream() { return nullptr; }
char *allocate(size_t bytes) { return new char[bytes]; }
void release(char *memory) { delete[] memory; }
void copy(void *to, const void *from, size_t bytes) { std::memcpy(to, from, bytes); }
void wait() {}
std::function<void()> capture(const std::function<void()> &work) { return work; }
void beside_a_hog(const std::function<void()> &work) { work(); }

}  // namespace backend
