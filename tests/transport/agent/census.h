// What this process holds and uses.
#ifndef ARX_TESTS_TRANSPORT_AGENT_CENSUS_H
#define ARX_TESTS_TRANSPORT_AGENT_CENSUS_H

#include <string>

#include "tests/transport/protocol.h"

namespace rig {

// From now on, counts the allocations of every thread but this one.
void CountAllocations();

// Fills in all but the fabric's and the wire's own counters.
void TakeCensus(Census *census);

// The cores that the first thread of this name may run on, as the kernel lists them.
std::string CoresOf(const std::string &name);

// While they are held, the fabric's listings of the interfaces do not return.
void HoldScans(bool held);

// The TCP ports that this process listens on, each after a space.
std::string ListeningPorts();

}  // namespace rig
#endif
