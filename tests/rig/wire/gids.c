#include "tests/rig/wire/gids.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const union ibv_gid empty, ipv4_prefix = {.raw = {[10] = 0xff, 0xff}};

static union ibv_gid link_local(const device *d) {
  const uint8_t *m = d->mac;
  return (union ibv_gid){.raw = {0xfe, 0x80, [8] = m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}};
}

static bool same(const union ibv_gid *a, const union ibv_gid *b) {
  return !memcmp(a->raw, b->raw, sizeof a->raw);
}

static union ibv_gid from_address(const struct sockaddr *address) {
  union ibv_gid gid = ipv4_prefix;
  if (address->sa_family == AF_INET)
    memcpy(gid.raw + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
  else
    memcpy(gid.raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
  return gid;
}

static bool is_address_of(const device *d, const struct ifaddrs *i) {
  return i->ifa_addr && (i->ifa_addr->sa_family == AF_INET || i->ifa_addr->sa_family == AF_INET6) &&
         !strcmp(i->ifa_name, d->interface);
}

static void append(gid_table *table, union ibv_gid gid, enum ibv_gid_type type) {
  if (table->length < GIDS)
    table->entries[table->length++] = (struct ibv_gid_entry){.gid = gid, .gid_type = type};
}

static void append_both_types(gid_table *table, union ibv_gid gid) {
  append(table, gid, IBV_GID_TYPE_ROCE_V1);
  append(table, gid, IBV_GID_TYPE_ROCE_V2);
}

/* A ConnectX's order: link-local, then each address, so the first IPv4 address as v2 is at index 3. */
static void list_addresses(const device *d, gid_table *table) {
  union ibv_gid first = link_local(d);
  *table = (gid_table){.listed_at = arx_now()};
  append_both_types(table, first);
  struct ifaddrs *all;
  if (getifaddrs(&all)) return;
  for (struct ifaddrs *i = all; i; i = i->ifa_next) {
    if (!is_address_of(d, i)) continue;
    union ibv_gid gid = from_address(i->ifa_addr);
    if (!same(&gid, &first)) append_both_types(table, gid);
  }
  freeifaddrs(all);
}

int gid_at(device *d, uint32_t index, struct ibv_gid_entry *entry) {
  if (index >= GIDS) return EINVAL;
  pthread_mutex_lock(&lock);
  /* A walk through the table starts at 0, and asks the kernel once. */
  if (!d->gids.forced && (index == 0 || arx_now() > d->gids.listed_at + 20 * ARX_MS))
    list_addresses(d, &d->gids);
  *entry = d->gids.entries[index];
  pthread_mutex_unlock(&lock);
  entry->gid_index = index;
  entry->port_num = 1;
  entry->ndev_ifindex = port_of(d)->ifindex;
  return same(&entry->gid, &empty) ? ENODATA : 0;
}

static bool is_routed(const device *d, const union ibv_gid *gid) {
  FILE *routes = memcmp(gid->raw, ipv4_prefix.raw, 12) ? NULL : fopen("/proc/thread-self/net/route", "re");
  if (!routes) return false;
  bool found = false;
  uint32_t address;
  memcpy(&address, gid->raw + 12, sizeof address);
  for (char line[256], name[32], to[16], mask[16]; fgets(line, sizeof line, routes);)
    found |= sscanf(line, "%31s %15s %*s %*s %*s %*s %*s %15s", name, to, mask) == 3 &&
             !strcmp(name, d->interface) && (address & strtoul(mask, NULL, 16)) == strtoul(to, NULL, 16);
  fclose(routes);
  return found;
}

bool gid_is_in_reach(const device *d, const union ibv_gid *gid) {
  bool found = (gid->raw[0] == 0xfe && gid->raw[1] == 0x80) || is_routed(d, gid);
  struct ifaddrs *all;
  if (found || getifaddrs(&all)) return found;
  for (struct ifaddrs *i = all; i && !found; i = i->ifa_next) {
    if (!is_address_of(d, i)) continue;
    union ibv_gid own = from_address(i->ifa_addr), mask = from_address(i->ifa_netmask);
    found = !((own.global.subnet_prefix ^ gid->global.subnet_prefix) & mask.global.subnet_prefix) &&
            !((own.global.interface_id ^ gid->global.interface_id) & mask.global.interface_id);
  }
  freeifaddrs(all);
  return found;
}

static bool parse_slot(const device *d, char *slot, gid_table *table) {
  const char *address = strsep(&slot, "/");
  union ibv_gid gid = ipv4_prefix;
  if (!strcmp(address, "-")) {
    append(table, empty, IBV_GID_TYPE_IB);
    return true;
  }
  if (!strcmp(address, "link"))
    gid = link_local(d);
  else if (inet_pton(AF_INET, address, gid.raw + 12) != 1 && inet_pton(AF_INET6, address, gid.raw) != 1)
    return false;
  if (!slot || (strcmp(slot, "v1") && strcmp(slot, "v2"))) return false;
  append(table, gid, slot[1] == '1' ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2);
  return true;
}

bool gids_force(device *d, char *slots) {
  gid_table table = {.forced = *slots != 0};
  while (slots && *slots)
    if (!parse_slot(d, strsep(&slots, ","), &table)) return false;
  pthread_mutex_lock(&lock);
  d->gids = table;
  pthread_mutex_unlock(&lock);
  return true;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid) {
  struct ibv_gid_entry entry;
  if (number != 1 || gid_at(device_of(context), index, &entry) == EINVAL) return -1;
  *gid = entry.gid;
  return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
  return number != 1 || flags || size < sizeof *entry ? EINVAL : gid_at(device_of(context), index, entry);
}
