/* The settings that a fabric runs by, read once. */
#ifndef ARX_TRANSPORT_COMMON_CONFIG_H
#define ARX_TRANSPORT_COMMON_CONFIG_H

#include "base/cores.h"
#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

/* arx uses ARX_ALL_PORTS port numbers from ARX_PORT up. A process listens on the first free TCP port among
 * the first ARX_FABRIC_PORTS of them, and the rest are for `arx run`. */
enum { ARX_FABRIC_PORTS = 90, ARX_ALL_PORTS = 100 };

typedef struct arx_config {
  uint64_t timeout, accept_timeout, lane_timeout, linger, spin, nap; /* nanoseconds */
  uint64_t job;                                                      /* the hash of ARX_JOB */
  uint16_t udp_port; /* ARX_PORT, which is also the first TCP port */
  uint8_t traffic_class, service_level;
  long gid_index; /* NCCL_IB_GID_INDEX, or negative; only used for a warning */
  arx_port_settings ports;
  uint32_t incast_bytes;
  arx_link_choice link; /* ARX_LINK_BEST or ARX_LINK_LAN */
  bool lan_failover;
  bool inherits_cores; /* the progress thread keeps the caller's affinity */
  cpu_set_t cores;     /* the progress thread's cores; if empty, arx chooses */
} arx_config;

arx_status arx_config_read(arx_config *config, arx_error *error);
uint64_t arx_hash(const void *bytes, size_t count);

#ifdef __cplusplus
}
#endif
#endif
