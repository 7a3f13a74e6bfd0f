/* An "ID" is a key under `ethernets` in a netplan file. netplan merges the definitions of an ID from all
 * files: lists are joined, and for any other value the last file wins. But where two IDs match one interface,
 * NetworkManager or networkd ignores one of them.
 *
 * This file parses the output of `netplan get ethernets`, which has one form however the files were written:
 * each ID starts a line, levels are indented by two spaces, and strings are in double quotes. */
#include <fnmatch.h>
#include <glob.h>
#include <netinet/if_ether.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/setup/apply.h"
#include "cli/setup/config.h"

enum { ARP_PROBES = 3, ARP_WAIT_MS = 30 };

/* Whether any version of arx writes this line, without its indent, into its netplan or sysctl file. */
static bool is_own_line(const char *line) {
  static const char *const patterns[] = {
      "#*",
      "network:",
      "version: 2",
      "ethernets:",
      "addresses: \\[+([0-9.])/24]",
      "dhcp4: false",
      "mtu: *",
      "optional: true",
      "routes:",
      "- {to: *, metric: 777}",
      "net/ipv4/conf/*/@(arp_ignore|arp_announce|forwarding|rp_filter) = [12]"};
  for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
    if (!fnmatch(patterns[i], line, FNM_EXTMATCH)) return true;
  return false;
}

/* Whether the text has a sysctl of the port. */
static bool names_port(const char *text, const char *port) {
  return strstr(text, setup_format(SETUP_SYSCTL_KEY, port, "").text);
}

arx_status setup_find_edit(const char *path, const char *text, arx_error *error) {
  static const char blanks[] = " \t\r\n\xef\xbb\xbf"; /* with a byte-order mark */
  for (const char *at = text; *(at += strspn(at, blanks)); at += strcspn(at, "\r\n")) {
    char line[ARX_ERROR_BYTES / 4], id[IF_NAMESIZE];
    int length = (int)strcspn(at, "\r\n");
    while (strchr(blanks, at[length - 1])) length--;
    snprintf(line, sizeof line, "%.*s", length, at);
    /* A line with a netplan ID is arx's own if the file's comments list that port's sysctls. */
    if (is_own_line(line) || (sscanf(line, "\"%15[^\"]", id) == 1 && names_port(text, id))) continue;
    setup_clean(line, sizeof line);
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s has been edited, and would lose the line `%s`; move your settings to a file of your "
                    "own in that folder, or remove the file",
                    path, line);
  }
  return ARX_OK;
}

/* For a message: the netplan files, other than arx's, in which the ID is a key; "/etc/netplan" if none. */
static setup_path files_with(const char *id) {
  setup_path names = {""}, target;
  glob_t found = {0};
  glob("/{lib,etc,run}/netplan/*.yaml", GLOB_BRACE, NULL, &found);
  for (char **path = found.gl_pathv; path && *path; path++) {
    setup_file file;
    bool has_key = false;
    if (!strcmp(*path, "/" SETUP_NETPLAN) || !realpath(*path, target.text)) continue;
    setup_load(target.text, &file, &(arx_error){0});
    for (const char *at = file.text; !has_key && (at = strstr(at, id)); at++)
      has_key = at[strlen(id) + strspn(at + strlen(id), "\"' ")] == ':';
    if (has_key) SETUP_APPEND(&names, "%s%s", names.text[0] ? " and " : "", *path);
  }
  globfree(&found);
  return names.text[0] ? names : (setup_path){"/etc/netplan"};
}

/* In the text `at`, `key` is followed by one quoted pattern or a list of them. Returns whether any matches
 * `value`. Returns `without_key` if the text does not have the key. */
static bool value_matches(const char *at, const char *key, const char *value, bool without_key) {
  if (!(at = strstr(at, key))) return without_key;
  at += strlen(key);
  char pattern[NAME_MAX + 1];
  for (int length = 0;
       at += strspn(at, " \n-"), sscanf(at, "\"%255[^\"]\"%n", pattern, &length) == 1 && length; at += length)
    if (!fnmatch(pattern, value, strstr(key, "macaddress") ? FNM_CASEFOLD : 0)) return true;
  return false;
}

static bool matches_port(const char *definition, const char *name, const uint8_t *mac) {
  const char *start = strstr(definition, "\n  match:"), *end = start;
  if (!start) return false;
  do end = strchrnul(end + 1, '\n');
  while (!strncmp(end, "\n    ", 5));
  char match[LINE_MAX], mac_text[3 * ARX_MAC_BYTES] = "", driver[PATH_MAX] = "";
  snprintf(match, sizeof match, "%.*s", (int)(end - start), start);
  for (int i = 0; i < ARX_MAC_BYTES; i++)
    arx_append(mac_text, sizeof mac_text, "%s%02x", i ? ":" : "", mac[i]);
  if (!realpath(setup_format("/sys/class/net/%s/device/driver", name).text, driver)) driver[0] = '\0';
  return value_matches(definition, "\n  set-name:", name, false) ||
         (value_matches(match, "\n    name:", name, true) &&
          value_matches(match, "\n    macaddress:", mac_text, true) &&
          value_matches(match, "\n    driver:", basename(driver), true));
}

static bool is_manual(const char *definition) {
  return strstr(definition, "\n  activation-mode:") || strstr(definition, "connection.autoconnect: \"false");
}

/* Whether a NetworkManager profile gives way to the plan with nothing lost. Two kinds do: one starts only by
 * hand; the other has a negative priority and no address or route, like the default "Wired connection 1". */
static bool yields_to_plan(const char *definition) {
  if (!strstr(definition, "\n  networkmanager:")) return false;
  return is_manual(definition) ||
         (strstr(definition, "autoconnect-priority: \"-") && !strstr(definition, "\n  addresses:") &&
          !strstr(definition, "\n  routes:"));
}

/* The setting in the port's merged definition by which another file overrides the plan, or NULL. */
static const char *overriding_setting(const char *definition, uint32_t planned_mtu) {
  const char *mtu = strstr(definition, "\n  mtu:");
  if (is_manual(definition)) return "manual activation";
  if (strstr(definition, " ipv4.method: \"auto")) return "ipv4.method";
  if (strstr(definition, "\n  dhcp4: true")) return "dhcp4";
  return mtu && strtoul(strchr(mtu, ':') + 1, NULL, 10) == planned_mtu ? NULL : "mtu";
}

static arx_status check_definition(const char *id, const char *definition, const setup_assignment *own,
                                   const setup_link *link, arx_error *error) {
  const bool is_own = !strcmp(id, own->name);
  const char *setting = is_own ? overriding_setting(definition, own->mtu) : NULL;
  if (setting)
    return arx_fail(error, ARX_ERROR_SYSTEM, "the %s of %s in %s overrides the plan; remove it there",
                    setting, id, files_with(id).text);
  if (is_own || !matches_port(definition, own->name, link->mac) || yields_to_plan(definition)) return ARX_OK;
  return arx_fail(
      error, ARX_ERROR_SYSTEM,
      "\"%s\" in %s also configures %s, and only one definition can be in force; move its settings under "
      "the ID \"%s\", which netplan merges with the plan, or remove it",
      id, files_with(id).text, own->name, own->name);
}

static bool definition_gives(const char *definition, const setup_entry *entry) {
  const char *host = entry->host.text;
  const bool is_default = entry->route && !entry->range.prefix;
  return strcasestr(definition, setup_format("\"%s/%u\"", host, entry->range.prefix).text) ||
         strcasestr(definition, setup_format("to: \"%s\"", is_default ? "default" : host).text) ||
         (is_default && strstr(definition, entry->ipv6 ? "gateway6:" : "gateway4:"));
}

/* Whether a reload of its port would lose this address or route for good. Those that come back by themselves,
 * and those of the replaced plan, are no loss. An address that the user has edited in arx's file is a loss:
 * it is recognized by lying outside the subnets that the file's comments list. */
static bool would_be_lost(const setup_entry *entry, const char *replaced) {
  const uint32_t address = entry->range.address;
  if (entry->automatic || entry->link_local || entry->metric == ARX_RING_ROUTE_METRIC ||
      IN_MULTICAST(address))
    return false;
  return entry->route || !strstr(replaced, setup_format("[%s/", entry->host.text).text) ||
         !strstr(replaced, setup_format("#   %s/", setup_show(setup_subnet_of(address)).text).text);
}

/* Asks by ARP whether a machine outside this run has the address, such as another cluster's box on the
 * switch. */
static arx_status check_address_is_free(const setup_assignment *own, const setup_link *link,
                                        arx_error *error) {
  struct sockaddr_ll all = {AF_PACKET, htons(ETH_P_ARP), (int)link->index, .sll_halen = ETH_ALEN};
  struct ether_arp in, probe = {{htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, 4, htons(ARPOP_REQUEST)}};
  memset(all.sll_addr, 0xff, ETH_ALEN);
  memcpy(probe.arp_sha, link->mac, ETH_ALEN);
  memcpy(probe.arp_tpa, &(uint32_t){htonl(own->address)}, 4);
  const int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  arx_status status = ARX_OK;
  if (bind(fd, (struct sockaddr *)&all, sizeof all))
    status = arx_fail(error, ARX_ERROR_SYSTEM, "cannot send ARP on %s: %m", own->name);
  for (int i = 0; i < ARP_PROBES && !status; i++) {
    sendto(fd, &probe, sizeof probe, 0, (struct sockaddr *)&all, sizeof all);
    arx_sleep(ARP_WAIT_MS * ARX_MS);
    while (recv(fd, &in, sizeof in, 0) == sizeof in)
      if (!memcmp(in.arp_spa, probe.arp_tpa, 4))
        status = arx_fail(error, ARX_ERROR_SYSTEM,
                          "another machine that %s reaches has %s already; name a free range with --subnets",
                          own->name, setup_show(own->address).text);
  }
  close(fd);
  return status;
}

/* Cuts the next ID and its definition off the text. Every line of the definition starts with a newline. */
static bool next_definition(char **text, const char **id, const char **definition) {
  char *end = memrchr(*text, ':', strcspn(*text, "\n"));
  if (!end) return false;
  *end++ = '\0';
  *id = *text, *definition = end;
  while (*(end = strchrnul(end, '\n')) && end[1] == ' ') end++;
  *text = end + (*end == '\n');
  *end = '\0';
  return true;
}

/* Checks each definition against each planned port, and marks netplan's addresses and routes `automatic`. */
static arx_status check_definitions(setup_box *box, const setup_plan *plan, arx_error *error) {
  setup_file merged;
  if (setup_run((const char *[]){"netplan", "get", "ethernets", NULL}, &merged, error)) return error->status;
  const char *id, *definition;
  int undefined_ports = plan->own_count;
  for (char *rest = merged.text; next_definition(&rest, &id, &definition);) {
    for (const setup_assignment *own = plan->own; own < plan->own + plan->own_count; own++) {
      if (check_definition(id, definition, own, &box->found[own->port], error)) return error->status;
      undefined_ports -= !strcmp(id, own->name);
    }
    const unsigned index = if_nametoindex(id);
    for (setup_entry *e = box->entries; e < box->entries + box->entry_count; e++)
      e->automatic |= e->index == index && definition_gives(definition, e);
  }
  if (!undefined_ports) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "netplan does not see the plan; remove /run/netplan/60-arx.yaml");
}

arx_status setup_find_conflict(setup_box *box, const setup_plan *plan, const char *replaced,
                               const char *sysctls, arx_error *error) {
  if (setup_read_entries(box, error) || check_definitions(box, plan, error)) return error->status;
  for (const setup_entry *e = box->entries; e < box->entries + box->entry_count; e++) {
    char name[IF_NAMESIZE];
    if (if_indextoname(e->index, name) && names_port(sysctls, name) && would_be_lost(e, replaced))
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "%s would lose its %s %s/%u, which comes from DHCP, `ip` or a profile outside netplan; "
                      "add it under the ID \"%s\" in a netplan file of your own, or remove it from the port",
                      name, e->route ? "route to" : "address", e->host.text, e->range.prefix, name);
  }
  for (const setup_assignment *own = plan->own; own < plan->own + plan->own_count; own++)
    if (own->is_new && check_address_is_free(own, &box->found[own->port], error)) return error->status;
  return ARX_OK;
}
