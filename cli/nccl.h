/* The NCCL that a program of arx's works with. */
#ifndef ARX_CLI_NCCL_H
#define ARX_CLI_NCCL_H

/* dlopen, in the interposer's order: the one named, pip's, the loader's. dlerror says why it gave NULL. */
void *arx_open_nccl(int flags);

#endif
