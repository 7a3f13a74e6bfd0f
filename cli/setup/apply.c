/* Before each change, a new numbered folder gets the files that it replaces, and the kernel's settings in
 * the forms that `sysctl -p` and `ip -batch` read. */
#include "cli/setup/apply.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/setup/files.h"
#include "cli/setup/print.h"

#define COPIES "var/lib/arx/setup"
#define OLD_SYSCTLS "sysctl-values"
#define OLD_LINKS "ip-commands"
#define TOOL_SECONDS "120"
enum { FILES = 2, TIMED_OUT = 124, LOOK_MS = 50 };

static const char *const targets[FILES] = {SETUP_NETPLAN, SETUP_SYSCTLS};

static setup_path under(const char *root, const char *name) { return setup_join(root ? root : "/", name); }

static setup_path copies_in(const char *root, int number) {
  setup_path path = under(root, COPIES);
  arx_append(path.text, sizeof path.text, "/%d", number);
  return path;
}

static int count_copies(const char *root) {
  int count = 0;
  while (!access(copies_in(root, count + 1).text, F_OK)) count++;
  return count;
}

/* Its complaints go to standard error. Its output is dropped: that of `netplan get` may have passwords. */
static arx_status run(arx_error *error, const char *tool, const char *first, const char *second,
                      const char *third) {
  const char *argv[] = {"timeout", "--foreground", "--kill-after=5", TOOL_SECONDS, tool, first, second, third,
                        NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child;
  int status;
  errno = posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ);
  const bool ran = !errno && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child;
  if (!ran) arx_fail(error, ARX_ERROR_SYSTEM, "cannot run `timeout %s`: %m", tool);
  posix_spawn_file_actions_destroy(&actions);
  if (!ran) return error->status;
  if (!status) return ARX_OK;
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  if (code == ARX_EXIT_NOT_FOUND)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s is not on PATH; run this on the box itself, not in a container, or install it", tool);
  return arx_fail(error, ARX_ERROR_SYSTEM, "`%s %s` %s", tool, first,
                  code == TIMED_OUT ? "ran past " TOOL_SECONDS " s" : "failed");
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
  if (setup_check_rights(root, "--apply", error) || check_writable(copies_in(root, 1), error))
    return error->status;
  for (int i = 0; i < FILES; i++) {
    setup_file file;
    const arx_status status = setup_load(under(root, targets[i]).text, &file, error);
    free(file.bytes);
    if (status || check_writable(under(root, targets[i]), error)) return error->status;
  }
  if (root) return ARX_OK;
  const bool failed =
      run(error, "netplan", "get", NULL, NULL) || run(error, "sysctl", "--version", NULL, NULL);
  return failed ? error->status : ARX_OK;
}

static bool holds(const setup_port *port, uint32_t address) {
  for (int i = 0; i < SETUP_HELD; i++)
    if (port->held[i] == address) return true;
  return false;
}

/* When a file is gone, netplan leaves its interfaces as they are. */
static void print_old_links(const setup_box *box, const setup_plan *plan, FILE *to) {
  for (unsigned i = 0; i < box->record.port_count; i++) {
    const setup_lane *lane = setup_lane_on(plan, i);
    const setup_port *port = &box->record.ports[i];
    if (!lane) continue;
    const uint32_t address = setup_address(lane->subnet, plan->self);
    if (!holds(port, address))
      fprintf(to, "address flush dev %s to %s/32\n", port->name, setup_show(address).text);
    fprintf(to, "link set dev %s mtu %u%s\n", port->name, box->found[i].mtu, box->found[i].up ? "" : " down");
  }
}

enum { NETPLAN_TEXT, SYSCTLS_TEXT, OLD_SYSCTLS_TEXT, OLD_LINKS_TEXT, TEXTS };

static arx_status compose(const setup_box *box, const setup_plan *plan, setup_file texts[TEXTS],
                          arx_error *error) {
  for (int i = 0; i < TEXTS; i++) {
    texts[i].mode = i == NETPLAN_TEXT ? 0600 : 0644; /* netplan warns of a file that others can read */
    FILE *to = open_memstream(&texts[i].bytes, &texts[i].length);
    if (to && i == NETPLAN_TEXT) setup_print_netplan(plan, to);
    if (to && i == SYSCTLS_TEXT) setup_print_sysctls(plan, to);
    if (to && i == OLD_SYSCTLS_TEXT) setup_print_present_sysctls(plan, to);
    if (to && i == OLD_LINKS_TEXT) print_old_links(box, plan, to);
    if (!to || fclose(to)) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  }
  return ARX_OK;
}

static bool is_written(const char *root, const setup_file texts[TEXTS]) {
  bool same = true;
  for (int i = 0; same && i < FILES; i++) {
    setup_file file;
    arx_error ignored;
    same = !setup_load(under(root, targets[i]).text, &file, &ignored) && file.bytes &&
           file.length == texts[i].length && !memcmp(file.bytes, texts[i].bytes, file.length);
    free(file.bytes);
  }
  return same;
}

static arx_status copy_targets(const char *from, const char *to, arx_error *error) {
  for (int i = 0; i < FILES; i++)
    if (setup_copy(under(from, targets[i]).text, under(to, targets[i]).text, error)) return error->status;
  return ARX_OK;
}

/* The folder gets its number only once it is whole, since a missing copy means that there was no file. */
static arx_status keep_copies(const char *root, const char *folder, const setup_file texts[TEXTS],
                              arx_error *error) {
  const setup_path draft = under(root, COPIES "/new");
  if (setup_remove_folder(draft.text, error) || copy_targets(root, draft.text, error) ||
      setup_store(under(draft.text, OLD_SYSCTLS).text, &texts[OLD_SYSCTLS_TEXT], error) ||
      setup_store(under(draft.text, OLD_LINKS).text, &texts[OLD_LINKS_TEXT], error))
    return error->status;
  return rename(draft.text, folder) ? arx_fail(error, ARX_ERROR_SYSTEM, "cannot make %s: %m", folder)
                                    : ARX_OK;
}

static arx_status go_back(const char *root, const char *folder, arx_error *error) {
  if (copy_targets(folder, root, error)) return error->status;
  if (!root) {
    /* These fail on an interface that is gone, which must not block the way back. */
    if (run(error, "ip", "-force", "-batch", under(folder, OLD_LINKS).text)) arx_say_error(error);
    if (run(error, "sysctl", "-e", "-p", under(folder, OLD_SYSCTLS).text)) arx_say_error(error);
    if (run(error, "netplan", "apply", NULL, NULL)) {
      arx_append(error->text, sizeof error->text,
                 " with the old files back in place; mend that, and run `arx setup --undo`");
      return error->status;
    }
  }
  return setup_remove_folder(folder, error);
}

/* The sysctls come first, so that no ARP answer for a new address is wrong. */
static arx_status install(const char *root, const setup_file texts[TEXTS], arx_error *error) {
  for (int i = 0; i < FILES; i++)
    if (setup_store(under(root, targets[i]).text, &texts[i], error)) return error->status;
  if (root) return ARX_OK;
  const bool failed =
      run(error, "sysctl", "-p", "/" SETUP_SYSCTLS, NULL) || run(error, "netplan", "apply", NULL, NULL);
  return failed ? error->status : ARX_OK;
}

static arx_status replace(const char *root, const setup_file texts[TEXTS], arx_error *error) {
  const setup_path folder = copies_in(root, count_copies(root) + 1);
  if (keep_copies(root, folder.text, texts, error)) return error->status;
  if (!install(root, texts, error)) {
    arx_say(0, "wrote %s and %s; `arx setup --undo` goes back to what %s keeps", under(root, targets[0]).text,
            under(root, targets[1]).text, folder.text);
    return ARX_OK;
  }
  arx_error second;
  const bool stuck = go_back(root, folder.text, &second);
  arx_append(error->text, sizeof error->text, "; %s%s", stuck ? "then " : "this box is back as it was",
             stuck ? second.text : "");
  return error->status;
}

arx_status setup_apply(const setup_box *box, const setup_plan *plan, const char *root, arx_error *error) {
  setup_file texts[TEXTS] = {0};
  arx_status status = compose(box, plan, texts, error);
  if (!status && is_written(root, texts)) {
    arx_say(0, "%s has this plan already", under(root, targets[0]).text);
    status = install(root, texts, error);
  } else if (!status) {
    status = replace(root, texts, error);
  }
  for (int i = 0; i < TEXTS; i++) free(texts[i].bytes);
  return status;
}

typedef struct search {
  unsigned index;
  uint32_t address;
  bool found;
} search;

static void compare_use(void *context, const setup_entry *entry) {
  search *s = context;
  s->found |= !entry->route && entry->index == s->index && entry->range.address == s->address;
}

arx_status setup_await_plan(const setup_box *box, const setup_plan *plan, double wait_s,
                            const volatile sig_atomic_t *stop, arx_error *error) {
  const uint64_t deadline = arx_now() + (uint64_t)(wait_s * ARX_SECOND);
  for (unsigned port = 0; port < box->record.port_count; port++) {
    const setup_lane *lane = setup_lane_on(plan, port);
    for (; lane; arx_sleep(LOOK_MS * ARX_MS)) {
      search s = {box->found[port].index, setup_address(lane->subnet, plan->self)};
      setup_link link;
      if (setup_each_entry(compare_use, &s) && s.found && setup_read_link(s.index, &link) &&
          link.mtu == SETUP_MTU)
        break;
      if (*stop || arx_now() >= deadline)
        return arx_fail(
            error, ARX_ERROR_SYSTEM,
            "netplan took the plan, but %s does not have %s with an MTU of %d; look for another file "
            "in /etc/netplan or a NetworkManager profile that claims it, or run `arx setup --undo`",
            box->record.ports[port].name, setup_show(s.address).text, SETUP_MTU);
    }
  }
  return ARX_OK;
}

arx_status setup_undo(const char *root, arx_error *error) {
  const int count = count_copies(root);
  const setup_path folder = copies_in(root, count), undone = under(root, COPIES "/undone");
  if (!count)
    return arx_fail(error, ARX_ERROR_SYSTEM, "there is nothing to undo: %s has no copy from an --apply",
                    under(root, COPIES).text);
  /* The files may have been edited since. */
  if (copy_targets(root, undone.text, error) || go_back(root, folder.text, error)) return error->status;
  arx_say(0, "this box is as before the last --apply, whose files are now in %s", undone.text);
  return ARX_OK;
}
