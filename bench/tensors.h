/* The user's own values, from a .safetensors or .npy file. */
#ifndef ARX_BENCH_TENSORS_H
#define ARX_BENCH_TENSORS_H

#include <arx/arx.h>

typedef struct tensors {
  char *values;
  size_t bytes;
} tensors;

/* The file's values of `dtype`, in its order, up to 256 MiB. A file that has none ends the program. */
tensors tensors_read(const char *path, arx_dtype dtype);

#endif
