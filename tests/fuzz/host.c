#include "tests/fuzz/inside.h"
#include "transport/state.h"

arx_host *fuzz_host(arx_fabric *f) { return &f->context.host; }
