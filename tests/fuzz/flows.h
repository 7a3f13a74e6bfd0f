// flows.cc stands in for fabric.h's flows, for targets above the fabric. Its sends complete at once.
#ifndef ARX_TESTS_FUZZ_FLOWS_H
#define ARX_TESTS_FUZZ_FLOWS_H

#include "tests/fuzz/outside.h"
#include "transport/fabric.h"

namespace fuzz {

// The target defines these two. `set` tells apart the flows that were opened together, and `number` counts a
// flow's messages. ARX_AGAIN means that the message has not come yet.
void Sent(size_t set, uint64_t number, std::string_view message);
arx_status Receive(size_t set, uint64_t number, std::string &message);

// Ends a run.
void RequireFlowsClosed();

}  // namespace fuzz
#endif
