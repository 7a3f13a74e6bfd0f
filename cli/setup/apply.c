/* Before each change, a new numbered folder gets a backup: the two files that it replaces, where they exist,
 * and the kernel's settings in the forms that `sysctl -p` and `ip -batch` read. Every later version must be
 * able to undo such a folder. */
#include "cli/setup/apply.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/setup/conflicts.h"
#include "cli/setup/files.h"
#include "cli/setup/print.h"
#include "cli/setup/tools.h"
#include "cli/setup/verify.h"

#define BACKUPS "var/lib/arx/setup"
#define UNDONE BACKUPS "/undone"
#define OLD_SYSCTLS "sysctl-values"
#define OLD_LINKS "ip-commands"
enum { NETPLAN_TEXT, SYSCTLS_TEXT, FILES, OLD_SYSCTLS_TEXT = FILES, OLD_LINKS_TEXT, TEXTS };

static const char *const targets[FILES] = {SETUP_NETPLAN, SETUP_SYSCTLS};

typedef struct change {
  const setup_box *box;
  const setup_plan *plan;
  const char *root;
  setup_sysctls sysctls; /* the plan's, and then those that only the last plan set, with their first values */
  setup_file texts[TEXTS], replaced[FILES];
  setup_path backup; /* empty until there is one */
} change;

static setup_path under(const char *root, const char *name) { return setup_join(root ? root : "/", name); }

static setup_path numbered(const char *root, const char *folder, int number) {
  setup_path path = under(root, folder);
  arx_append(path.text, sizeof path.text, "/%d", number);
  return path;
}

static int last_number(const char *root, const char *folder) {
  return setup_last_number(under(root, folder).text);
}

arx_status setup_check_rights(const char *root, const char *option, arx_error *error) {
  if (root || !geteuid()) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "%s needs root; run it with sudo", option);
}

/* The nearest folder that exists must be writable. */
static arx_status check_writable(setup_path path, arx_error *error) {
  for (char *slash; (slash = strrchr(path.text, '/'));) {
    slash[1] = '\0';
    if (!access(path.text, W_OK)) break;
    if (errno != ENOENT) return arx_fail(error, ARX_ERROR_SYSTEM, "cannot write in %s: %m", path.text);
    slash[0] = '\0';
  }
  return ARX_OK;
}

arx_status setup_check_apply(const char *root, arx_error *error) {
  if (setup_check_rights(root, "--apply", error) || check_writable(numbered(root, BACKUPS, 1), error))
    return error->status;
  for (int i = 0; i < FILES; i++) {
    setup_file file;
    const arx_status status = setup_load(under(root, targets[i]).text, &file, error);
    free(file.bytes);
    if (status || check_writable(under(root, targets[i]), error)) return error->status;
  }
  return root ? ARX_OK : SETUP_RUN(error, "netplan", "get");
}

/* The value from before a plan set it: that in the last backup whose plan did not, or else the default. */
static void find_first_value(const char *root, setup_sysctl *sysctl) {
  setup_read_sysctl(sysctl, "default");
  for (int number = last_number(root, BACKUPS); number; number--) {
    const setup_path backup = numbered(root, BACKUPS, number);
    setup_sysctls planned = {0}, values = {0};
    setup_load_sysctls(&planned, under(backup.text, SETUP_SYSCTLS).text);
    setup_load_sysctls(&values, under(backup.text, OLD_SYSCTLS).text);
    const setup_sysctl *found = setup_find_sysctl(&values, sysctl);
    if (!found || setup_find_sysctl(&planned, sysctl)) continue;
    *sysctl = *found;
    return;
  }
}

/* When a file is gone, a renderer may leave its interfaces as they are. */
static void print_old_links(const setup_box *box, const setup_plan *plan, FILE *to) {
  for (unsigned i = 0; i < box->record.port_count; i++) {
    const setup_lane *lane = setup_lane_on(plan, i);
    const setup_port *port = &box->record.ports[i];
    if (!lane) continue;
    const uint32_t address = setup_address(lane->subnet, plan->self);
    if (!setup_port_has(port, address))
      fprintf(to, "address flush dev %s to %s/32\n", port->name, setup_show(address).text);
    fprintf(to, "link set dev %s mtu %u%s\n", port->name, box->found[i].mtu, box->found[i].up ? "" : " down");
  }
}

static arx_status compose(change *c, arx_error *error) {
  const setup_sysctls planned = c->sysctls = setup_planned_sysctls(c->plan);
  setup_load_sysctls(&c->sysctls, under(c->root, SETUP_SYSCTLS).text);
  setup_sysctls present = c->sysctls;
  for (int i = 0; i < present.count; i++) {
    setup_read_sysctl(&present.all[i], present.all[i].port);
    if (i >= planned.count) find_first_value(c->root, &c->sysctls.all[i]);
  }
  for (int i = 0; i < TEXTS; i++) {
    c->texts[i].mode = i == NETPLAN_TEXT ? 0600 : 0644; /* netplan warns of a file that others can read */
    FILE *to = open_memstream(&c->texts[i].bytes, &c->texts[i].length);
    if (to && i == NETPLAN_TEXT) setup_print_netplan(c->plan, to);
    if (to && i == SYSCTLS_TEXT) fputs("# Made by `arx setup`.\n", to), setup_print_sysctls(&planned, "", to);
    if (to && i == OLD_SYSCTLS_TEXT) setup_print_sysctls(&present, "", to);
    if (to && i == OLD_LINKS_TEXT) print_old_links(c->box, c->plan, to);
    if (!to || fclose(to)) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  }
  return ARX_OK;
}

static arx_status copy_targets(const char *from, const char *to, arx_error *error) {
  for (int i = 0; i < FILES; i++)
    if (setup_copy(under(from, targets[i]).text, under(to, targets[i]).text, error)) return error->status;
  return ARX_OK;
}

/* The folder gets its number only once it is whole, since a missing copy means that there was no file. */
static arx_status back_up(change *c, arx_error *error) {
  const setup_path draft = under(c->root, BACKUPS "/new");
  const setup_path folder = numbered(c->root, BACKUPS, last_number(c->root, BACKUPS) + 1);
  if (setup_remove_folder(draft.text, error) || copy_targets(c->root, draft.text, error) ||
      setup_store(under(draft.text, OLD_SYSCTLS).text, &c->texts[OLD_SYSCTLS_TEXT], error) ||
      setup_store(under(draft.text, OLD_LINKS).text, &c->texts[OLD_LINKS_TEXT], error))
    return error->status;
  if (rename(draft.text, folder.text))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make %s: %m", folder.text);
  c->backup = folder;
  return ARX_OK;
}

/* Backs the files up and replaces them, unless they have this plan already. */
static arx_status write_files(change *c, arx_error *error) {
  bool same = true;
  if (compose(c, error)) return error->status;
  for (int i = 0; i < FILES; i++) {
    if (setup_load(under(c->root, targets[i]).text, &c->replaced[i], error)) return error->status;
    same = same && c->replaced[i].bytes && !strcmp(c->replaced[i].bytes, c->texts[i].bytes);
  }
  if (same) return arx_say(ARX_OK, "%s has this plan already", under(c->root, SETUP_NETPLAN).text);
  if (back_up(c, error)) return error->status;
  for (int i = 0; i < FILES; i++)
    if (setup_store(under(c->root, targets[i]).text, &c->texts[i], error)) return error->status;
  return ARX_OK;
}

/* The backup is removed last, so that a failed attempt can be repeated. */
static arx_status restore(const char *root, const char *backup, bool kernel_too, arx_error *error) {
  if (copy_targets(backup, root, error)) return error->status;
  if (kernel_too) {
    setup_sysctls sysctls = {0};
    setup_load_sysctls(&sysctls, under(backup, OLD_SYSCTLS).text);
    setup_load_sysctls(&sysctls, "/" SETUP_SYSCTLS);
    /* This fails on an interface that is gone, which must not block the way back. */
    if (SETUP_RUN(error, "ip", "-force", "-batch", under(backup, OLD_LINKS).text)) arx_say_error(error);
    if (setup_write_sysctls(&sysctls, error) || setup_reload(&sysctls, 0, error)) {
      arx_append(error->text, sizeof error->text,
                 " with the old files back in place; fix that, and run `arx setup --undo`");
      return error->status;
    }
  }
  return setup_remove_folder(backup, error);
}

/* No box touches its ports until all have found no conflict, and none checks the cables until all have their
 * addresses. The sysctls come before the addresses, so that no ARP answer for a new address is wrong. */
static bool take_steps(setup_meeting *meeting, change *c, bool *kernel_changed) {
  static setup_verifier verifier;
  verifier.box = c->box, verifier.plan = c->plan;
  arx_error error;
  if (write_files(c, &error)) return setup_abort(meeting, &error);
  if (c->root) return setup_barrier(meeting, NULL, NULL);
  const bool reload = c->backup.text[0] || setup_verify_ports(&verifier, &error);
  const char *replaced = c->replaced[NETPLAN_TEXT].bytes ? c->replaced[NETPLAN_TEXT].bytes : "";
  if (setup_find_conflict(c->box, c->plan, reload ? replaced : NULL, &error))
    return setup_abort(meeting, &error);
  if (!setup_barrier(meeting, NULL, NULL)) return false;
  *kernel_changed = reload;
  if (setup_write_sysctls(&c->sysctls, &error) ||
      (reload && setup_reload(&c->sysctls, setup_planned_sysctls(c->plan).count, &error)))
    return setup_abort(meeting, &error);
  return setup_barrier(meeting, setup_verify_ports, &verifier) &&
         setup_barrier(meeting, setup_verify_peers, &verifier);
}

bool setup_apply(setup_meeting *meeting, const setup_box *box, const setup_plan *plan, const char *root) {
  change c = {box, plan, root};
  bool kernel_changed = false;
  const bool applied = take_steps(meeting, &c, &kernel_changed);
  setup_leave(meeting);
  arx_error error;
  if (applied && c.backup.text[0])
    arx_say(0, "wrote %s and %s; `arx setup --undo` goes back to what %s keeps", under(root, targets[0]).text,
            under(root, targets[1]).text, c.backup.text);
  else if (c.backup.text[0] && restore(root, c.backup.text, kernel_changed, &error))
    arx_say(0, "going back, %s", error.text);
  else if (!applied && !kernel_changed)
    arx_say(0, "nothing was changed");
  else if (!applied)
    arx_say(0, c.backup.text[0] ? "this box is back as it was" : "this box keeps the plan that it had");
  for (int i = 0; i < TEXTS; i++) free(c.texts[i].bytes);
  for (int i = 0; i < FILES; i++) free(c.replaced[i].bytes);
  return applied;
}

arx_status setup_undo(const char *root, arx_error *error) {
  const int last = last_number(root, BACKUPS);
  if (!last)
    return arx_fail(error, ARX_ERROR_SYSTEM, "there is nothing to undo: %s has no copy from an --apply",
                    under(root, BACKUPS).text);
  /* The user may have edited the files since, so each attempt keeps them in a folder of its own. */
  const setup_path undone = numbered(root, UNDONE, last_number(root, UNDONE) + 1);
  if (copy_targets(root, undone.text, error) ||
      restore(root, numbered(root, BACKUPS, last).text, !root, error))
    return error->status;
  arx_say(0, "this box is as before the last --apply, whose files are now in %s", undone.text);
  return ARX_OK;
}
