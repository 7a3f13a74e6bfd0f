/* The fabric's sockets, which a forked child must not keep. Its copy would keep a lane open after this
 * process has died, and the peers would think that the process is frozen. */
#ifndef ARX_TRANSPORT_COMMON_DESCRIPTORS_H
#define ARX_TRANSPORT_COMMON_DESCRIPTORS_H

/* Each gives a descriptor that does not block, or -1 with errno set. */
int arx_descriptor_open(int family, int type, int protocol);
int arx_descriptor_accept(int listen_fd);

void arx_descriptor_close(int fd);

#endif
