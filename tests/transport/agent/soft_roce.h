// Keeps an agent clear of a fault in Linux's Soft-RoCE driver (seen in 6.1).
//
// If the driver's retransmit timer runs out on a request that is wholly acknowledged but not yet completed,
// req_retry() sends an empty request in its place and shifts every later packet number. The far end then
// fails the queue pair. This takes two timeouts in a row with no packet lost, which at arx's 134 ms happens
// when guests share too few cores. So an agent's Soft-RoCE queue pairs wait at least a second.
#ifndef ARX_TESTS_TRANSPORT_AGENT_SOFT_ROCE_H
#define ARX_TESTS_TRANSPORT_AGENT_SOFT_ROCE_H

namespace rig {

// How many queue pairs of this process have had their timer lengthened.
long LengthenedTimers();

}  // namespace rig
#endif
