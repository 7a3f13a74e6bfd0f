/* The settings that a fabric runs by, read once. */
#ifndef ARX_TRANSPORT_COMMON_CONFIG_H
#define ARX_TRANSPORT_COMMON_CONFIG_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_config {
  uint64_t timeout, accept_timeout, lane_timeout, linger, spin, nap; /* nanoseconds */
  uint64_t job;                                                      /* the hash of ARX_JOB */
  uint16_t udp_port;
  uint8_t traffic_class, service_level;
  long gid_index;
  arx_port_settings ports;
} arx_config;

arx_status arx_config_read(arx_config *config, arx_error *error);
uint64_t arx_hash(const void *bytes, size_t count);

#ifdef __cplusplus
}
#endif
#endif
