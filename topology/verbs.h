/* libibverbs, loaded at run time so that arx starts without it. */
#ifndef ARX_TOPOLOGY_VERBS_H
#define ARX_TOPOLOGY_VERBS_H

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_verbs {
  struct ibv_device **(*get_device_list)(int *);
  void (*free_device_list)(struct ibv_device **);
  struct ibv_context *(*open_device)(struct ibv_device *);
  int (*close_device)(struct ibv_context *);
  int (*query_device)(struct ibv_context *, struct ibv_device_attr *);
  int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
  int (*query_gid)(struct ibv_context *, uint8_t, int, union ibv_gid *);
  struct ibv_pd *(*alloc_pd)(struct ibv_context *);
  int (*dealloc_pd)(struct ibv_pd *);
  struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int);
  int (*dereg_mr)(struct ibv_mr *);
  struct ibv_cq *(*create_cq)(struct ibv_context *, int, void *, struct ibv_comp_channel *, int);
  int (*destroy_cq)(struct ibv_cq *);
  struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
  int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
  int (*destroy_qp)(struct ibv_qp *);
  const char *(*wc_status_str)(enum ibv_wc_status);
  /* query_gid_ex is NULL before rdma-core 32. */
  int (*query_gid_ex)(struct ibv_context *, uint32_t, uint32_t, struct ibv_gid_entry *, uint32_t, size_t);
} arx_verbs;

/* Loads libibverbs on the first call. NULL if the library is missing. */
const arx_verbs *arx_verbs_load(void);

/* As ibv_get_device_list, and NULL without libibverbs. It also notices which devices have been removed. */
struct ibv_device **arx_verbs_devices(int *count);

/* The process has one context for each device. That context is closed once its device has been removed and
 * every hold on it is released. A device that comes back gets a new one. */

/* Holds the device's context, and opens it if need be. NULL, with errno set, on failure. */
struct ibv_context *arx_verbs_open(struct ibv_device *device);

/* Holds the context that arx_verbs_open last gave for this name. NULL if the device has been removed. */
struct ibv_context *arx_verbs_hold(const char *name);

/* Preserves errno, and ignores NULL. */
void arx_verbs_release(struct ibv_context *context);

#ifdef __cplusplus
}
#endif
#endif
