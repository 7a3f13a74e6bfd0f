#include "cli/setup/sysctls.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#define KEY "net/ipv4/conf/%s/%s" /* with slashes, a dot in the interface's name stays a dot */

/* A port's two interfaces share a cable, on which each would answer ARP for the other, and ask in its name.
 * On a ring, an answer may come back the other way round, which a strict rp_filter drops. */
static const setup_sysctl known[] = {
    {"", "arp_ignore", "1"}, {"", "arp_announce", "2"}, {"", "forwarding", "1"}, {"", "rp_filter", "2"}};
enum { WITHOUT_ROUTES = 2, WITH_ROUTES = sizeof known / sizeof *known };

setup_sysctls setup_planned_sysctls(const setup_plan *plan) {
  const setup_record *box = &plan->boxes[plan->self];
  setup_sysctls list = {0};
  for (unsigned port = 0; port < box->port_count; port++) {
    for (int i = 0; setup_lane_on(plan, port) && i < (box->routes ? WITH_ROUTES : WITHOUT_ROUTES); i++) {
      list.all[list.count] = known[i];
      memcpy(list.all[list.count++].port, box->ports[port].name, IF_NAMESIZE);
    }
  }
  return list;
}

const setup_sysctl *setup_find_sysctl(const setup_sysctls *list, const setup_sysctl *like) {
  for (const setup_sysctl *s = list->all; s < list->all + list->count; s++)
    if (!strcmp(s->port, like->port) && !strcmp(s->name, like->name)) return s;
  return NULL;
}

void setup_load_sysctls(setup_sysctls *list, const char *path) {
  FILE *from = fopen(path, "re");
  if (!from) return;
  for (char line[LINE_MAX]; fgets(line, sizeof line, from);) {
    setup_sysctl s;
    if (sscanf(line, " net/ipv4/conf/%15[^/]/%15[a-z_] = %15s", s.port, s.name, s.value) != 3) continue;
    for (int i = 0; i < WITH_ROUTES && list->count < (int)(sizeof list->all / sizeof s); i++)
      if (!strcmp(s.name, known[i].name) && !setup_find_sysctl(list, &s)) list->all[list->count++] = s;
  }
  fclose(from);
}

static FILE *open_sysctl(const char *port, const char *name, const char *mode) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/proc/sys/" KEY, port, name);
  return fopen(path, mode);
}

void setup_read_sysctl(setup_sysctl *sysctl, const char *port) {
  FILE *from = open_sysctl(port, sysctl->name, "re");
  if (!from || fscanf(from, "%15s", sysctl->value) != 1) strcpy(sysctl->value, "0");
  if (from) fclose(from);
}

arx_status setup_write_sysctls(const setup_sysctls *list, arx_error *error) {
  for (const setup_sysctl *s = list->all; s < list->all + list->count; s++) {
    FILE *to = open_sysctl(s->port, s->name, "we");
    if (to) fputs(s->value, to);
    if (to ? fclose(to) : errno != ENOENT)
      return arx_fail(error, ARX_ERROR_SYSTEM, "cannot set the sysctl " KEY ": %m", s->port, s->name);
  }
  return ARX_OK;
}

void setup_print_sysctls(const setup_sysctls *list, const char *indent, FILE *to) {
  for (const setup_sysctl *s = list->all; s < list->all + list->count; s++)
    fprintf(to, "%s" KEY " = %s\n", indent, s->port, s->name, s->value);
}
