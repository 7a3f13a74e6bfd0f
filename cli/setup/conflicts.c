/* netplan merges the definitions of an ID from all files: lists add up, and of other values the last file's
 * wins. But where two IDs match one interface, the renderer takes one and drops the other.
 *
 * This reads the merged definitions from `netplan get ethernets`, which prints them in one form however they
 * were written: each ID starts a line, levels are indented by two spaces, and strings are in double quotes.
 */
#include "cli/setup/conflicts.h"

#include <fnmatch.h>
#include <glob.h>
#include <netinet/if_ether.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/setup/files.h"
#include "cli/setup/print.h"
#include "cli/setup/tools.h"

enum { ARP_PROBES = 3, ARP_WAIT_MS = 30 };

typedef struct port_check {
  const char *name;
  const setup_link *link;
  const setup_lane *lane;
  const char *id, *definition; /* the one in hand; a newline comes before and after each line */
  const char *replaced;
  arx_error *error;
} port_check;

/* The netplan files, other than the plan's, in which the ID is a key. */
static setup_path files_with(const char *id) {
  setup_path names = {""};
  glob_t found = {0};
  glob("/{lib,etc,run}/netplan/*.yaml", GLOB_BRACE, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char path[PATH_MAX];
    setup_file file = {0};
    bool has = false;
    if (realpath(found.gl_pathv[i], path) && !setup_load(path, &file, &(arx_error){0}) && file.bytes)
      for (const char *at = file.bytes; !has && (at = strstr(at, id)); at++)
        has = at[strlen(id) + strspn(at + strlen(id), "\"' ")] == ':';
    if (has && strcmp(found.gl_pathv[i], "/" SETUP_NETPLAN))
      arx_append(names.text, sizeof names.text, "%s%s", names.text[0] ? " and " : "", found.gl_pathv[i]);
    free(file.bytes);
  }
  globfree(&found);
  return names.text[0] ? names : (setup_path){"/etc/netplan"};
}

/* Whether one of the quoted patterns behind the key, alone or in a list, matches `value`. */
static bool value_matches(const char *at, const char *key, const char *value, bool without_key) {
  if (!(at = strstr(at, key))) return without_key;
  at += strlen(key);
  char pattern[NAME_MAX + 1];
  for (int length = 0;
       at += strspn(at, " \n-"), sscanf(at, "\"%255[^\"]\"%n", pattern, &length) == 1 && length; at += length)
    if (!fnmatch(pattern, value, strstr(key, "macaddress") ? FNM_CASEFOLD : 0)) return true;
  return false;
}

static bool matches_port(const port_check *c) {
  const char *start = strstr(c->definition, "\n  match:"), *end = start;
  if (!start) return false;
  while ((end = strchr(end + 1, '\n')) && !strncmp(end, "\n    ", 5)) continue;
  char match[LINE_MAX], mac[3 * ARX_MAC_BYTES + 1] = "", path[PATH_MAX], driver[PATH_MAX] = "";
  snprintf(match, sizeof match, "%.*s", end ? (int)(end - start) : INT_MAX, start);
  for (int shift = 8 * (ARX_MAC_BYTES - 1); shift >= 0; shift -= 8)
    arx_append(mac, sizeof mac, "%02x%s", (unsigned)(c->link->mac >> shift & 0xff), shift ? ":" : "");
  snprintf(path, sizeof path, "/sys/class/net/%s/device/driver", c->name);
  if (readlink(path, driver, sizeof driver - 1) < 0) driver[0] = '\0';
  return value_matches(c->definition, "\n  set-name:", c->name, false) ||
         (value_matches(match, "\n    name:", c->name, true) &&
          value_matches(match, "\n    macaddress:", mac, true) &&
          value_matches(match, "\n    driver:", basename(driver), true));
}

static bool is_manual(const char *definition) {
  return strstr(definition, "\n  activation-mode:") || strstr(definition, "connection.autoconnect: \"false");
}

/* NetworkManager's "Wired connection 1" has a negative priority and no address, so nothing is lost when it
 * yields to the plan. Nor does it start a manual profile. */
static bool yields(const char *definition) {
  if (!strstr(definition, "\n  networkmanager:")) return false;
  return is_manual(definition) ||
         (strstr(definition, "autoconnect-priority: \"-") && !strstr(definition, "\n  addresses:") &&
          !strstr(definition, "\n  routes:"));
}

static void check_other_definition(const port_check *c) {
  if (matches_port(c) && !yields(c->definition))
    arx_fail(
        c->error, ARX_ERROR_SYSTEM,
        "\"%s\" in %s also configures %s, and only one definition can be in force; move its settings under "
        "the ID \"%s\", which netplan merges with the plan, or remove it",
        c->id, files_with(c->id).text, c->name, c->name);
}

static void check_own_definition(const port_check *c) {
  char mtu[32];
  snprintf(mtu, sizeof mtu, "\n  mtu: %u\n", c->lane->mtu);
  const char *setting = NULL;
  if (!strstr(c->definition, mtu)) setting = "mtu";
  if (strstr(c->definition, "\n  dhcp4: true")) setting = "dhcp4";
  if (strstr(c->definition, " ipv4.method: \"auto")) setting = "ipv4.method";
  if (is_manual(c->definition)) setting = "manual activation";
  if (setting)
    arx_fail(c->error, ARX_ERROR_SYSTEM, "the %s of %s in %s overrides the plan; remove it there", setting,
             c->name, files_with(c->id).text);
}

/* A renderer that configures a port drops the addresses and routes that netplan does not give it. */
static void check_entry(void *context, const setup_entry *entry) {
  static const setup_range link_local = {0xa9fe0000, 16}, multicast = {0xe0000000, 4};
  const port_check *c = context;
  const setup_range range = entry->range;
  if (entry->index != c->link->index || entry->implied || entry->metric == ARX_RING_ROUTE_METRIC ||
      (range.prefix && (setup_overlap(range, link_local) || setup_overlap(range, multicast))))
    return;
  char with_prefix[32], alone[32], old_lane[32];
  snprintf(with_prefix, sizeof with_prefix, "\"%s/%u\"", setup_show(range.address).text, range.prefix);
  snprintf(alone, sizeof alone, "to: \"%s\"", range.prefix ? setup_show(range.address).text : "default");
  snprintf(old_lane, sizeof old_lane, "#   %s/%d:", setup_show(range.address & ~0xffU).text, SETUP_PREFIX);
  if (strstr(c->definition, with_prefix) || strstr(c->definition, alone) ||
      (entry->route ? !range.prefix && strstr(c->definition, "gateway4:") : !!strstr(c->replaced, old_lane)))
    return;
  arx_fail(
      c->error, ARX_ERROR_SYSTEM,
      "%s would lose %s %s/%u, which comes from DHCP, `ip` or a profile outside netplan; add it under the ID "
      "\"%s\" in a netplan file of your own, or remove it from the port",
      c->name, entry->route ? "its route to" : "its address", setup_show(range.address).text, range.prefix,
      c->name);
}

/* Checks one port against every definition. A wrong definition is named before the addresses that it gives.
 */
static void check_port(port_check *c, const char *merged) {
  for (int pass = 0; pass < 2; pass++) {
    for (const char *at = merged, *end; *at && !c->error->status; at = end) {
      const char *body = strchrnul(at, '\n');
      for (end = body; end[0] && end[1] == ' ';) end = strchrnul(end + 1, '\n');
      end += *end == '\n';
      char *id = strndup(at, body - at), *definition = strndup(body, end - body);
      if (id && strrchr(id, ':')) *strrchr(id, ':') = '\0';
      c->id = id, c->definition = definition;
      if (!id || !definition)
        arx_fail(c->error, ARX_ERROR_SYSTEM, "out of memory");
      else if (!pass)
        (strcmp(id, c->name) ? check_other_definition : check_own_definition)(c);
      else if (!strcmp(id, c->name) && c->replaced && !setup_each_entry(check_entry, c))
        arx_fail(c->error, ARX_ERROR_SYSTEM, "cannot list the addresses: %m");
      free(id), free(definition);
    }
  }
}

/* Asks by ARP whether a machine outside this run has the address, as a second group on the switch would. */
static void check_address_is_free(const port_check *c, uint32_t address) {
  struct sockaddr_ll all = {AF_PACKET, htons(ETH_P_ARP), (int)c->link->index, .sll_halen = ETH_ALEN};
  struct ether_arp in, probe = {{htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, 4, htons(ARPOP_REQUEST)}};
  memset(all.sll_addr, 0xff, ETH_ALEN);
  memcpy(probe.arp_tpa, &(uint32_t){htonl(address)}, 4);
  for (int i = 0; i < ETH_ALEN; i++) probe.arp_sha[i] = (uint8_t)(c->link->mac >> 8 * (ETH_ALEN - 1 - i));
  const int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (bind(fd, (struct sockaddr *)&all, sizeof all))
    arx_fail(c->error, ARX_ERROR_SYSTEM, "cannot send ARP on %s: %m", c->name);
  for (int i = 0; i < ARP_PROBES && !c->error->status; i++) {
    sendto(fd, &probe, sizeof probe, 0, (struct sockaddr *)&all, sizeof all);
    arx_sleep(ARP_WAIT_MS * ARX_MS);
    while (recv(fd, &in, sizeof in, 0) == sizeof in)
      if (!memcmp(in.arp_spa, probe.arp_tpa, 4))
        arx_fail(c->error, ARX_ERROR_SYSTEM,
                 "another machine that %s reaches has %s already; name a free range with --subnets", c->name,
                 setup_show(address).text);
  }
  close(fd);
}

arx_status setup_find_conflict(const setup_box *box, const setup_plan *plan, const char *replaced,
                               arx_error *error) {
  char *merged;
  error->status = setup_run((const char *[]){"netplan", "get", "ethernets", NULL}, &merged, error);
  for (unsigned i = 0; !error->status && i < box->record.port_count; i++) {
    port_check c = {box->record.ports[i].name, &box->found[i], setup_lane_on(plan, i), .replaced = replaced,
                    .error = error};
    if (!c.lane) continue;
    check_port(&c, merged);
    const uint32_t address = setup_address(c.lane->subnet, plan->self);
    if (!error->status && !setup_port_has(&box->record.ports[i], address)) check_address_is_free(&c, address);
  }
  free(merged);
  return error->status;
}
