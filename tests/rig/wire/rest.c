/* Verbs that programs link against, but that need no emulation or have none: there are no asynchronous
 * events, completion channels or extended queue pairs. */
#include <infiniband/verbs.h>
#include <unistd.h>

#include "tests/rig/wire/faults.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

int ibv_fork_init(void) { return 0; }

const char *ibv_wc_status_str(enum ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "flushed";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "retries exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "receiver-not-ready retries exceeded";
    default: return "error";
  }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
  uint64_t never;
  int fd = context->async_fd;
  while (read(fd, &never, sizeof never) > 0) continue;
  return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {}
const char *ibv_event_type_str(enum ibv_event_type event) { return "event"; }
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
  return refuse(EOPNOTSUPP);
}
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return fail(EOPNOTSUPP); }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) { return -1; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) {
  return refuse(EOPNOTSUPP);
}
