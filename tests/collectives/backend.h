// What the cases need of a GPU, or of the CPU that stands in for one. Work goes to one stream.
#ifndef ARX_TESTS_COLLECTIVES_BACKEND_H
#define ARX_TESTS_COLLECTIVES_BACKEND_H

#include <arx/arx.h>

#include <functional>
#include <string>

namespace backend {

// Why the cases cannot run, or nothing.
std::string start();
bool is_gpu();
arx_stream stream();

char *allocate(size_t bytes);
void release(char *memory);
void copy(void *to, const void *from, size_t bytes);  // after what is queued, and waits
void wait();

// Records the calls that `work` queues. The result replays them.
std::function<void()> capture(const std::function<void()> &work);

// Runs `work` while all multiprocessors but a few are taken. For a GPU only.
void beside_a_hog(const std::function<void()> &work);

}  // namespace backend

#endif
