/* Results of every arx call. */
#ifndef ARX_STATUS_H
#define ARX_STATUS_H

typedef enum arx_status {
  ARX_OK = 0,
  ARX_AGAIN = 1,          /* not finished, or no room yet: ask again. Never returned by <arx/arx.h> */
  ARX_ERROR_ARGUMENT = 2, /* a bad argument; nothing was started */
  ARX_ERROR_USAGE = 3,    /* a bad setting, or calls that do not match between ranks */
  ARX_ERROR_SYSTEM = 4,   /* a fault on this box */
  ARX_ERROR_REMOTE = 5,   /* a peer failed, left or cannot be reached */
  ARX_ERROR_TIMEOUT = 6,  /* a peer is alive but did not take part in time */
  ARX_ERROR_CUDA = 7,
  ARX_ERROR_ABORTED = 8, /* arx_comm_abort was called */
} arx_status;

#endif
