#include "cluster/cluster.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"

/* Finds the host's address, preferring IPv4. With `own`, only an address of this box counts. */
static bool resolve(const char *host, bool own, arx_endpoint *address) {
  struct addrinfo *found;
  *address = (arx_endpoint){0};
  if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found)) return false;
  for (const struct addrinfo *one = found; one && address->any.sa_family != AF_INET; one = one->ai_next) {
    arx_endpoint next = {0};
    memcpy(&next, one->ai_addr, one->ai_addrlen);
    int fd = own ? cluster_listen(&next) : -1;
    if (!own || fd >= 0) *address = next;
    cluster_close(&fd);
  }
  freeaddrinfo(found);
  return address->any.sa_family != AF_UNSPEC;
}

bool cluster_is_this_box(const char *host) { return resolve(host, true, &(arx_endpoint){0}); }

static bool read_variable(const char *name, char value[ARX_SETTING_BYTES]) {
  const char *raw = getenv(name);
  arx_setting_trim(raw ? raw : "", value);
  return value[0];
}

static void add(cluster_named_addresses *named, const char *variable, const struct sockaddr *address,
                bool for_all) {
  if (address->sa_family == AF_INET && named->count < CLUSTER_MAX_NAMED)
    named->list[named->count++] =
        (cluster_named_address){variable, ((const struct sockaddr_in *)address)->sin_addr, for_all};
}

/* Gloo opens every interface of its list, at that interface's first address. */
static arx_status read_gloo(cluster_named_addresses *named, arx_error *error) {
  static const char variable[] = "GLOO_SOCKET_IFNAME";
  char names[ARX_SETTING_BYTES], *rest = NULL;
  struct ifaddrs *all;
  bool has_all = true;
  if (!read_variable(variable, names) || getifaddrs(&all)) return ARX_OK;
  for (const char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
    const struct ifaddrs *entry = all;
    while (entry && (strcmp(entry->ifa_name, name) != 0 || !entry->ifa_addr ||
                     (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6)))
      entry = entry->ifa_next;
    if (entry) add(named, variable, entry->ifa_addr, true);
    has_all &= entry != NULL;
  }
  freeifaddrs(all);
  if (has_all) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "%s names an interface that is absent or has no address; give the whole name of this box's "
                  "LAN interface, or unset it under `arx run --boxes`",
                  variable);
}

arx_status cluster_read_named_addresses(cluster_named_addresses *named, arx_error *error) {
  static const char *const variables[] = {"VLLM_HOST_IP", "SGLANG_HOST_IP"};
  char host[ARX_SETTING_BYTES];
  arx_endpoint address;
  named->count = 0;
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
    if (!read_variable(variables[i], host)) continue;
    if (!resolve(host, true, &address))
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "%s is not an address of this box; give each box its own, or unset it under `arx run "
                      "--boxes`",
                      variables[i]);
    add(named, variables[i], &address.any, false);
  }
  return read_gloo(named, error);
}

cluster_outcome cluster_probe_master(cluster_probe *probe, const char *host, int port, arx_error *error) {
  arx_endpoint far = {0};
  if (!probe->began && !resolve(host, false, &far)) *probe = (cluster_probe){arx_now(), -1, {true, ENOENT}};
  far.v4.sin_port = htons((uint16_t)port); /* an IPv6 address has its port in the same place */
  cluster_probe_advance(probe, &far, "", 0);
  if (!probe->reach.tried) return CLUSTER_PENDING;
  if (!probe->reach.error || probe->reach.error == ECONNREFUSED) return CLUSTER_DONE;
  arx_fail(error, ARX_ERROR_SYSTEM,
           "MASTER_ADDR, or the command's flag for it, cannot be reached at port %d (%s); give an address of "
           "the head that this box reaches, such as its LAN's, or leave it out under `arx run --boxes`",
           port, probe->reach.error == ENOENT ? "no such host" : cluster_why_unreached(probe->reach));
  return CLUSTER_BROKEN;
}
