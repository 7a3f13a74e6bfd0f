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

/* The process's context for a device. It is never closed, but a device that was removed and came back gets a
 * new one. NULL, with errno set, on failure. */
struct ibv_context *arx_verbs_open(struct ibv_device *device);

/* The context that arx_verbs_open last gave for this name, or NULL. */
struct ibv_context *arx_verbs_context(const char *name);

#ifdef __cplusplus
}
#endif
#endif
