/* Before each change, a new numbered folder gets a backup: arx's netplan and sysctl files, if they exist, and
 * the kernel's settings in the formats that `sysctl -p` and `ip -batch` read. Every later version of arx must
 * be able to restore such a folder. */
#include "cli/setup/apply.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/setup/config.h"

#define BACKUPS "var/lib/arx/setup"
#define UNDONE BACKUPS "/undone"
#define OLD_SYSCTLS "sysctl-values"
#define OLD_LINKS "ip-commands"
enum { NETPLAN_FILE, SYSCTLS_FILE, FILES };

static const char *const file_paths[FILES] = {SETUP_NETPLAN, SETUP_SYSCTLS};

typedef struct change {
  setup_box *box;
  const setup_plan *plan;
  const char *root;
  setup_file files[FILES], replaced[FILES]; /* arx's two files: their new and their previous contents */
  setup_file sysctls; /* the sysctls to set: the plan's, and the originals of those no longer planned */
  setup_path backup;  /* the backup folder; empty until it is made */
  bool reloaded;      /* the ports' reload has begun, so a failure must restore the ports too */
} change;

static setup_path under(const char *folder, const char *name) { return setup_format("%s/%s", folder, name); }

/* The highest number that names an entry of the folder, or 0. */
static int last_number(const char *root, const char *folder) {
  DIR *list = opendir(under(root, folder).text);
  long last = 0;
  for (const struct dirent *entry; list && (entry = readdir(list));) {
    char *end;
    const long number = strtol(entry->d_name, &end, 10);
    if (!*end && number > last && number < INT_MAX) last = number;
  }
  if (list) closedir(list);
  return (int)last;
}

/* Checks that `path` can be created: the nearest folder above it that exists must be writable. */
static arx_status check_writable(setup_path path, arx_error *error) {
  while (access(dirname(path.text), W_OK))
    if (errno != ENOENT) return arx_fail(error, ARX_ERROR_SYSTEM, "cannot write in %s: %m", path.text);
  return ARX_OK;
}

arx_status setup_check_apply(const char *root, arx_error *error) {
  if (check_writable(under(root, BACKUPS "/1"), error)) return error->status;
  for (int i = 0; i < FILES; i++) {
    const setup_path path = under(root, file_paths[i]);
    if (setup_load(path.text, &(setup_file){0}, error) || check_writable(path, error)) return error->status;
  }
  return *root ? ARX_OK : SETUP_RUN(error, "netplan", "get");
}

/* Appends the sysctl with the value that the kernel has for `port`, which may be "default". */
static void print_kernel_value(const setup_sysctl *sysctl, const char *port, setup_file *to) {
  setup_file value;
  setup_load(setup_format("/proc/sys/" SETUP_SYSCTL_KEY, port, sysctl->name).text, &value, &(arx_error){0});
  SETUP_APPEND(to, "%s = %s", sysctl->key, value.length ? value.text : "0\n");
}

/* Appends the sysctl with the value that it had before any plan set it. That value is in the newest backup
 * made while arx's sysctl file did not have the key. Without such a backup, the value in
 * net/ipv4/conf/default is used. */
static void print_original_value(const char *root, const setup_sysctl *sysctl, setup_file *to) {
  for (int number = last_number(root, BACKUPS); number; number--) {
    setup_file planned, values;
    setup_load(setup_format("%s/" BACKUPS "/%d/" SETUP_SYSCTLS, root, number).text, &planned,
               &(arx_error){0});
    setup_load(setup_format("%s/" BACKUPS "/%d/" OLD_SYSCTLS, root, number).text, &values, &(arx_error){0});
    const char *line = strstr(values.text, sysctl->key);
    if (!line || strstr(planned.text, sysctl->key)) continue;
    SETUP_APPEND(to, "%.*s\n", (int)strcspn(line, "\n"), line);
    return;
  }
  print_kernel_value(sysctl, "default", to);
}

/* Copies arx's two files from under one folder to another. A file that `from` lacks is removed from `to`. */
static arx_status copy_files(const char *from, const char *to, arx_error *error) {
  setup_file file;
  for (int i = 0; i < FILES; i++)
    if (setup_load(under(from, file_paths[i]).text, &file, error) ||
        setup_store(under(to, file_paths[i]).text, &file, error))
      return error->status;
  return ARX_OK;
}

static arx_status back_up(change *c, arx_error *error) {
  setup_file sysctls = {.mode = 0644}, links = {.mode = 0644};
  const char *text = c->sysctls.text;
  for (setup_sysctl s; setup_next_sysctl(&text, &s);) print_kernel_value(&s, s.port, &sysctls);
  /* NetworkManager or networkd may leave a port as it is when the port's netplan file is removed. So the
   * backup also has `ip` commands that reset the port. */
  for (const setup_assignment *own = c->plan->own; own < c->plan->own + c->plan->own_count; own++) {
    const setup_link *link = &c->box->found[own->port];
    if (own->is_new)
      SETUP_APPEND(&links, "address flush dev %s to %s/32\n", own->name, setup_show(own->address).text);
    SETUP_APPEND(&links, "link set dev %s mtu %u%s\n", own->name, link->mtu, link->up ? "" : " down");
  }
  /* The folder gets its number only once it is complete, since --undo removes any file that the backup
   * lacks. */
  const setup_path draft = under(c->root, BACKUPS "/new");
  const setup_path folder = setup_format("%s/" BACKUPS "/%d", c->root, last_number(c->root, BACKUPS) + 1);
  if (copy_files(c->root, draft.text, error) ||
      setup_store(under(draft.text, OLD_SYSCTLS).text, &sysctls, error) ||
      setup_store(under(draft.text, OLD_LINKS).text, &links, error))
    return error->status;
  if (rename(draft.text, folder.text))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make %s: %m", folder.text);
  c->backup = folder;
  return ARX_OK;
}

/* Backs up and replaces the netplan and sysctl files, unless they hold this plan already. */
static arx_status write_files(change *c, arx_error *error) {
  setup_file *files = c->files;
  files[NETPLAN_FILE] = (setup_file){.mode = 0600}; /* netplan warns of a file that others can read */
  files[SYSCTLS_FILE] = (setup_file){.mode = 0644, .text = "# Made by `arx setup`.\n"};
  setup_print_netplan(c->plan, &files[NETPLAN_FILE]);
  setup_print_sysctls(c->plan, "", &files[SYSCTLS_FILE]);
  bool same = true;
  for (int i = 0; i < FILES; i++) {
    const setup_path path = under(c->root, file_paths[i]);
    if (setup_load(path.text, &c->replaced[i], error) ||
        setup_find_edit(path.text, c->replaced[i].text, error))
      return error->status;
    same = same && !strcmp(c->replaced[i].text, files[i].text);
  }
  c->sysctls = files[SYSCTLS_FILE];
  const char *text = c->replaced[SYSCTLS_FILE].text;
  for (setup_sysctl s; setup_next_sysctl(&text, &s);)
    if (!strstr(c->sysctls.text, s.key)) print_original_value(c->root, &s, &c->sysctls);
  if (same) return arx_say(ARX_OK, "%s/" SETUP_NETPLAN " has this plan already", c->root);
  if (back_up(c, error)) return error->status;
  for (int i = 0; i < FILES; i++)
    if (setup_store(under(c->root, file_paths[i]).text, &files[i], error)) return error->status;
  return ARX_OK;
}

static arx_status restore_ports(const char *backup, arx_error *error) {
  setup_file sysctls, values;
  if (setup_load("/" SETUP_SYSCTLS, &sysctls, error) ||
      setup_load(under(backup, OLD_SYSCTLS).text, &values, error))
    return error->status;
  SETUP_APPEND(&sysctls, "\n%s", values.text);
  /* `ip` fails on an interface that is gone. Report that, but go on restoring the rest. */
  if (SETUP_RUN(error, "ip", "-force", "-batch", under(backup, OLD_LINKS).text)) arx_say_error(error);
  return setup_write_sysctls(sysctls.text, error) ? error->status : setup_reload(sysctls.text, "", error);
}

/* Restores a backup, and removes it only at the end, so that a failed attempt can be repeated. */
static arx_status restore(const char *root, const char *backup, bool ports_too, arx_error *error) {
  if (copy_files(backup, root, error)) return error->status;
  if (!ports_too || !restore_ports(backup, error)) return SETUP_RUN(error, "rm", "-rf", "--", backup);
  SETUP_APPEND(error, " with the old files back in place; fix that, and run `arx setup --undo`");
  return error->status;
}

/* The steps of --apply. No box touches its ports until all have found no conflict, and none pings until all
 * have their addresses. The sysctls are set before the addresses, so only the right port answers ARP. */
static bool take_steps(setup_meeting *meeting, change *c) {
  arx_error error;
  if (write_files(c, &error)) return setup_abort(meeting, &error);
  if (*c->root) return setup_barrier(meeting, NULL, NULL);
  /* Reload if the files have changed (only then is there a backup), or if the ports do not match them. */
  const bool reload = c->backup.text[0] || setup_verify_ports(c->box, c->plan, &error);
  if (setup_find_conflict(c->box, c->plan, c->replaced[NETPLAN_FILE].text, reload ? c->sysctls.text : "",
                          &error))
    return setup_abort(meeting, &error);
  if (!setup_barrier(meeting, NULL, NULL)) return false;
  c->reloaded = reload;
  if (setup_write_sysctls(c->sysctls.text, &error) ||
      (reload && setup_reload(c->sysctls.text, c->files[SYSCTLS_FILE].text, &error)))
    return setup_abort(meeting, &error);
  return setup_barrier(meeting, setup_verify_ports, c->plan) &&
         setup_barrier(meeting, setup_verify_peers, c->plan);
}

bool setup_apply(setup_meeting *meeting, setup_box *box, const setup_plan *plan, const char *root) {
  change c = {box, plan, root};
  const bool applied = take_steps(meeting, &c);
  setup_leave(meeting);
  arx_error error;
  if (applied && c.backup.text[0])
    arx_say(0,
            "wrote %s/" SETUP_NETPLAN " and %s/" SETUP_SYSCTLS
            "; `arx setup --undo` restores the backup in %s",
            root, root, c.backup.text);
  else if (c.backup.text[0] && restore(root, c.backup.text, c.reloaded, &error))
    arx_say(0, "while going back, %s", error.text);
  else if (!applied && !c.reloaded)
    arx_say(0, "nothing was changed");
  else if (!applied)
    arx_say(0, c.backup.text[0] ? "this box is back as it was" : "this box keeps the plan that it had");
  return applied;
}

arx_status setup_undo(const char *root, arx_error *error) {
  const int last = last_number(root, BACKUPS);
  if (!last)
    return arx_fail(error, ARX_ERROR_SYSTEM, "there is nothing to undo: %s/" BACKUPS " has no backup", root);
  /* The user may have edited the files since, so each attempt keeps them in a folder of its own. */
  const setup_path undone = setup_format("%s/" UNDONE "/%d", root, last_number(root, UNDONE) + 1);
  if (copy_files(root, undone.text, error) ||
      restore(root, setup_format("%s/" BACKUPS "/%d", root, last).text, !*root, error))
    return error->status;
  arx_say(0, "the last --apply is undone on this box; its files were moved to %s", undone.text);
  return ARX_OK;
}
