#include "transport/common/config.h"

#include <string.h>

#include "base/clock.h"

uint64_t arx_hash(const void *bytes, size_t count) { /* FNV-1a */
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
  return hash;
}

static uint64_t number(arx_setting id) {
  long value = 0;
  arx_error checked_before; /* ignored: arx_settings_check has already refused bad values */
  arx_setting_number(id, &value, &checked_before);
  return value < 0 ? 0 : (uint64_t)value;
}

arx_status arx_config_read(arx_config *config, arx_error *error) {
  if (arx_settings_check(error) || arx_port_settings_read(&config->ports, error) ||
      arx_setting_cores(&config->cores, &config->inherits_cores, error))
    return error->status;
  arx_report_nccl_settings();
  char job[ARX_SETTING_BYTES];
  arx_setting_text(ARX_SET_JOB, job);
  config->job = arx_hash(job, strlen(job));
  config->timeout = number(ARX_SET_TIMEOUT_S) * ARX_SECOND;
  config->accept_timeout = number(ARX_SET_ACCEPT_TIMEOUT_S) * ARX_SECOND;
  config->lane_timeout = number(ARX_SET_LANE_TIMEOUT_MS) * ARX_MS;
  config->linger = number(ARX_SET_LINGER_S) * ARX_SECOND;
  config->spin = number(ARX_SET_IDLE_SPIN_MS) * ARX_MS;
  config->nap = number(ARX_SET_IDLE_NAP_US) * ARX_US;
  config->incast_bytes = (uint32_t)number(ARX_SET_INCAST_KB) << 10;
  config->lan_failover = number(ARX_SET_LAN_FAILOVER);
  config->udp_port = (uint16_t)number(ARX_SET_PORT);
  config->traffic_class = (uint8_t)number(ARX_SET_NCCL_IB_TC);
  config->service_level = (uint8_t)number(ARX_SET_NCCL_IB_SL);
  return arx_setting_number(ARX_SET_NCCL_IB_GID_INDEX, &config->gid_index, error);
}
