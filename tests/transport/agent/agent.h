// A process that stands for one NCCL rank, and does as a test says.
#ifndef ARX_TESTS_TRANSPORT_AGENT_AGENT_H
#define ARX_TESTS_TRANSPORT_AGENT_AGENT_H

#include "tests/transport/channel.h"

namespace rig {

// Returns when told to exit.
void RunAgent(const Channel &test);

}  // namespace rig
#endif
