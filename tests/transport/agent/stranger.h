// A process that is no part of the job, and talks nonsense to a fabric on another emulated box.
#ifndef ARX_TESTS_TRANSPORT_AGENT_STRANGER_H
#define ARX_TESTS_TRANSPORT_AGENT_STRANGER_H

#include <string>

namespace rig {

// `target` is "IPV4 UDP_PORT TCP_PORT...". It sends noise and damaged or replayed hellos, and leaves silent
// and half-spoken connections open until this process ends. Returns how many connections were accepted.
long SendGarbage(const std::string &target, long seed);

}  // namespace rig
#endif
