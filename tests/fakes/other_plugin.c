/* Another maker's net plugin, as far as the name with which its table begins. */
const char *const ncclNetPlugin_v8[] = {"Other"};
