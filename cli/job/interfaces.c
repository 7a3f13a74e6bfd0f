/* The interfaces over which this box could start a job. */
#include <ifaddrs.h>
#include <string.h>
#include <unistd.h>

#include "cli/environment.h"
#include "cli/job/meeting.h"
#include "topology/name_list.h"

static job_medium medium_of(const struct ifaddrs *entry, const arx_ports *rdma) {
  for (size_t i = 0; i < rdma->count; i++)
    if (!strcmp(rdma->ports[i].netdev, entry->ifa_name)) return JOB_ROCE;
  const bool is_wireless = !access(arx_format("/sys/class/net/%s/phy80211", entry->ifa_name).text, F_OK);
  return entry->ifa_flags & IFF_POINTOPOINT || is_wireless ? JOB_WIRELESS_OR_TUNNEL : JOB_WIRED_LAN;
}

static bool is_usable(const struct ifaddrs *entry) {
  return entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET &&
         (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
}

static void add(job_interfaces *interfaces, const struct ifaddrs *all, const struct ifaddrs *entry,
                job_medium medium) {
  for (int i = 0; i < interfaces->count; i++)
    if (!strcmp(interfaces->list[i].name, entry->ifa_name)) return;
  job_interface *added = &interfaces->list[interfaces->count++];
  *added = (job_interface){.address = ((const struct sockaddr_in *)entry->ifa_addr)->sin_addr, medium};
  arx_append(added->name, sizeof added->name, "%s", entry->ifa_name);
  const size_t length = strlen(added->name);
  for (; all; all = all->ifa_next)
    added->is_prefix |= !strncmp(all->ifa_name, added->name, length) && all->ifa_name[length];
}

/* Parses the user's list of interfaces. Returns the variable that it comes from, or NULL if there is none. */
static const char *read_allowed(arx_name_list *allowed) {
  char text[ARX_SETTING_BYTES];
  const bool from_nccl = arx_variable("NCCL_SOCKET_IFNAME", text);
  if (!from_nccl && !arx_variable("GLOO_SOCKET_IFNAME", text)) return NULL;
  arx_name_list_parse(text, allowed);
  allowed->exact |= !from_nccl; /* Gloo takes whole names, where NCCL takes prefixes */
  return from_nccl ? "NCCL_SOCKET_IFNAME" : "GLOO_SOCKET_IFNAME";
}

arx_status job_interfaces_list(job_interfaces *interfaces, arx_error *error) {
  /* Each kind of interface leaves room for the later kinds, so many bridges cannot crowd out RoCE ports. */
  static const int limits[JOB_MEDIA] = {JOB_MAX_INTERFACES - 6, JOB_MAX_INTERFACES - 2, JOB_MAX_INTERFACES};
  struct ifaddrs *all;
  arx_name_list allowed;
  arx_ports rdma = {0};
  const char *named_by = read_allowed(&allowed);
  *interfaces = (job_interfaces){.named_by = named_by};
  if (getifaddrs(&all)) return arx_fail(error, ARX_ERROR_SYSTEM, "cannot list the network interfaces: %m");
  arx_ports_list_rdma(&rdma);
  /* If the user has named interfaces (`named_by`), list only the first match, as NCCL's bootstrap does. */
  for (job_medium medium = 0; medium < JOB_MEDIA; medium++)
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
      if (interfaces->count < (named_by ? 1 : limits[medium]) && is_usable(entry) &&
          (named_by ? arx_name_list_selects(&allowed, entry->ifa_name, ARX_ANY_PORT)
                    : !arx_interface_is_virtual(entry->ifa_name) && medium_of(entry, &rdma) == medium))
        add(interfaces, all, entry, medium_of(entry, &rdma));
  freeifaddrs(all);
  cluster_read_named_addresses(&interfaces->named, &interfaces->misnamed);
  if (interfaces->count) return ARX_OK;
  if (!named_by)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "no interface is up with an IPv4 address; give the LAN interface an address");
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "%s names no interface that is up with an IPv4 address; correct it or unset it", named_by);
}
