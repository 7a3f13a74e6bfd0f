/* NCCL's net plugin interface, versions 8 and 11. Every release from 2.22 to 2.32 loads one of them. */
#ifndef ARX_NCCL_NET_ABI_H
#define ARX_NCCL_NET_ABI_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include "nccl/common.h"

enum { NCCL_HOST_MEMORY = 1, NCCL_HANDLE_BYTES = 128 };

typedef struct nccl_properties_v8 {
  const char *name, *pci_path;
  uint64_t guid;
  int memory_kinds, registration_is_global;
  int megabits, port;
  float latency_us;
  int max_comms, max_recvs, device_type, device_version;
} nccl_properties_v8;

typedef struct nccl_properties_v11 {
  const char *name, *pci_path;
  uint64_t guid;
  int memory_kinds, registration_is_global, force_flush;
  int megabits, port;
  float latency_us;
  int max_comms, max_recvs, device_type, device_version;
  int member_count, members[4];
  size_t max_p2p_bytes, max_collective_bytes;
  int max_multi_request;
} nccl_properties_v11;

typedef struct nccl_net_v8 {
  const char *name;
  nccl_result (*init)(nccl_logger logger);
  nccl_result (*devices)(int *count);
  nccl_result (*get_properties)(int device, nccl_properties_v8 *properties);
  nccl_result (*listen)(int device, void *handle, void **listener);
  nccl_result (*connect)(int device, void *handle, void **sender, void **device_handle);
  nccl_result (*accept)(void *listener, void **receiver, void **device_handle);
  nccl_result (*reg_mr)(void *comm, void *data, size_t bytes, int memory_kind, void **mr);
  void *reg_mr_dma_buf;
  nccl_result (*dereg_mr)(void *comm, void *mr);
  nccl_result (*isend)(void *comm, void *data, int bytes, int tag, void *mr, void **request);
  nccl_result (*irecv)(void *comm, int n, void **data, int *sizes, int *tags, void **mrs, void **request);
  nccl_result (*iflush)(void *comm, int n, void **data, int *sizes, void **mrs, void **request);
  nccl_result (*test)(void *request, int *done, int *sizes);
  nccl_result (*close_send)(void *comm);
  nccl_result (*close_recv)(void *comm);
  nccl_result (*close_listen)(void *listener);
  void *get_device_mr, *irecv_consumed;
} nccl_net_v8;

typedef struct nccl_net_v11 {
  const char *name;
  nccl_result (*init)(void **context, uint64_t comm_id, void *config, nccl_logger logger, void *profiler);
  nccl_result (*devices)(int *count);
  nccl_result (*get_properties)(int device, nccl_properties_v11 *properties);
  nccl_result (*listen)(void *context, int device, void *handle, void **listener);
  nccl_result (*connect)(void *context, int device, void *handle, void **sender, void **device_handle);
  nccl_result (*accept)(void *listener, void **receiver, void **device_handle);
  nccl_result (*reg_mr)(void *comm, void *data, size_t bytes, int memory_kind, void **mr);
  void *reg_mr_dma_buf;
  nccl_result (*dereg_mr)(void *comm, void *mr);
  nccl_result (*isend)(void *comm, void *data, size_t bytes, int tag, void *mr, void *profile,
                       void **request);
  nccl_result (*irecv)(void *comm, int n, void **data, size_t *sizes, int *tags, void **mrs, void **profiles,
                       void **request);
  nccl_result (*iflush)(void *comm, int n, void **data, int *sizes, void **mrs, void **request);
  nccl_result (*test)(void *request, int *done, int *sizes);
  nccl_result (*close_send)(void *comm);
  nccl_result (*close_recv)(void *comm);
  nccl_result (*close_listen)(void *listener);
  void *get_device_mr, *irecv_consumed, *make_virtual_device;
  nccl_result (*finalize)(void *context);
  void *set_attributes;
} nccl_net_v11;

NCCL_PIN_SIZE(nccl_properties_v8, 64);
NCCL_PIN(nccl_properties_v8, guid, 16);
NCCL_PIN(nccl_properties_v8, megabits, 32);
NCCL_PIN(nccl_properties_v8, latency_us, 40);
NCCL_PIN(nccl_properties_v8, max_recvs, 48);
NCCL_PIN_SIZE(nccl_properties_v11, 112);
NCCL_PIN(nccl_properties_v11, megabits, 36);
NCCL_PIN(nccl_properties_v11, latency_us, 44);
NCCL_PIN(nccl_properties_v11, max_recvs, 52);
NCCL_PIN(nccl_properties_v11, member_count, 64);
NCCL_PIN(nccl_properties_v11, max_p2p_bytes, 88);
NCCL_PIN(nccl_properties_v11, max_multi_request, 104);
NCCL_PIN_SIZE(nccl_net_v8, 152);
NCCL_PIN(nccl_net_v8, listen, 32);
NCCL_PIN(nccl_net_v8, reg_mr, 56);
NCCL_PIN(nccl_net_v8, isend, 80);
NCCL_PIN(nccl_net_v8, test, 104);
NCCL_PIN(nccl_net_v8, close_listen, 128);
NCCL_PIN_SIZE(nccl_net_v11, 176);
NCCL_PIN(nccl_net_v11, listen, 32);
NCCL_PIN(nccl_net_v11, reg_mr, 56);
NCCL_PIN(nccl_net_v11, isend, 80);
NCCL_PIN(nccl_net_v11, test, 104);
NCCL_PIN(nccl_net_v11, close_listen, 128);
NCCL_PIN(nccl_net_v11, finalize, 160);

#endif
