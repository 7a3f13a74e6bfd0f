#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"
#include "topology/verbs.h"

bool doctor_stock_selects(const char *list, const char *name, int port) {
  bool excludes = *list == '^', exact = list[excludes] == '=', empty = true;
  for (list += excludes + exact; *list; list += strcspn(list, ","), list += *list == ',') {
    size_t length = strcspn(list, ",:");
    if (!length) continue;
    empty = false;
    long wanted = list[length] == ':' ? strtol(list + length + 1, NULL, 10) : -1;
    if (!strncmp(name, list, length) && !(exact && name[length]) &&
        (port == -1 || wanted == -1 || port == wanted))
      return !excludes;
  }
  return empty != excludes;
}

static bool is_candidate(const struct ifaddrs *entry) {
  const char *only = getenv("NCCL_SOCKET_FAMILY");
  if (!entry->ifa_addr || !(entry->ifa_flags & IFF_RUNNING)) return false;
  if (entry->ifa_addr->sa_family == AF_INET) return !only || strcmp(only, "AF_INET6") != 0;
  return entry->ifa_addr->sa_family == AF_INET6 && (!only || strcmp(only, "AF_INET") != 0) &&
         !IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr);
}

static bool first_selected(const char *list, char name[IF_NAMESIZE], arx_endpoint *address) {
  struct ifaddrs *all;
  name[0] = '\0';
  if (getifaddrs(&all)) return false;
  for (const struct ifaddrs *entry = all; entry && !name[0]; entry = entry->ifa_next) {
    if (!is_candidate(entry) || !doctor_stock_selects(list, entry->ifa_name, -1)) continue;
    snprintf(name, IF_NAMESIZE, "%s", entry->ifa_name);
    memcpy(address, entry->ifa_addr,
           entry->ifa_addr->sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6);
  }
  freeifaddrs(all);
  return name[0];
}

bool doctor_stock_address(char name[IF_NAMESIZE], arx_endpoint *address) {
  static const char *const defaults[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
  const char *list = getenv(IFNAME_VARIABLE);
  if (list && strlen(list) > 1) return first_selected(list, name, address);
  for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++)
    if (first_selected(defaults[i], name, address)) return true;
  return false;
}

/* NCCL requires only an active port, so native InfiniBand ports and ports with no address qualify too. */
static bool has_active_port(const arx_verbs *verbs, struct ibv_device *device, const char *list) {
  struct ibv_device_attr attributes;
  char name[IBV_SYSFS_NAME_MAX];
  arx_verbs_name(device, name);
  struct ibv_context *context = arx_verbs_open(device, name);
  const int ports = context && !verbs->query_device(context, &attributes) ? attributes.phys_port_cnt : 0;
  bool found = false;
  for (int number = 1; number <= ports && !found; number++) {
    struct ibv_port_attr port = {0};
    found = !verbs->query_port(context, (uint8_t)number, &port) && port.state == IBV_PORT_ACTIVE &&
            doctor_stock_selects(list, device->name, number);
  }
  arx_verbs_release(context);
  return found;
}

const char *doctor_stock_why_no_ib(void) {
  const char *disabled = getenv("NCCL_IB_DISABLE"), *list = getenv("NCCL_IB_HCA");
  if (disabled && strtoll(disabled, NULL, 0)) return "NCCL_IB_DISABLE turns NCCL's IB transport off";
  const arx_verbs *verbs = arx_verbs_load();
  int count = 0;
  struct ibv_device **devices = arx_verbs_devices(&count);
  bool found = false;
  for (int i = 0; devices && i < count && !found; i++)
    found = has_active_port(verbs, devices[i], list ? list : "");
  if (devices) verbs->free_device_list(devices);
  if (found) return NULL;
  return list && count ? "NCCL_IB_HCA leaves NCCL's IB transport no active device"
                       : "NCCL's IB transport has no active device";
}
