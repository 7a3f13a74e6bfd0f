#include "transport/state.h"

/* C++ cannot include a fabric's state. */
arx_host *fuzz_host(arx_fabric *f) { return &f->context.host; }
