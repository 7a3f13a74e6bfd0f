// The ranks that tests/rig/ranks has started, and a bootstrap between them over TCP.
#ifndef ARX_TESTS_COLLECTIVES_JOB_H
#define ARX_TESTS_COLLECTIVES_JOB_H

#include <cstddef>
#include <vector>

namespace job {

// Boxes, in the order of their ranks in some communicator. Box 0 is always among them.
using Members = std::vector<int>;

void join();
int box();
int size();
Members everyone();

// An arx_bootstrap_fn whose context is the Members.
int all_gather(void *members, const void *mine, void *all, size_t bytes);

void barrier(Members members = everyone());

}  // namespace job

#endif
