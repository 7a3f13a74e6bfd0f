#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/text/words.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/setup/apply.h"
#include "cli/setup/config.h"

enum { DEFAULT_WAIT_S = 60, LONGEST_WAIT_S = 3600 };

static const char help[] =
    "Usage: arx setup --boxes N [OPTION...]\n"
    "       arx setup --undo [--root DIR]\n\n"
    "Finds the cabling of the RoCE ports, which need no addresses, and prints this box's netplan: a subnet\n"
    "for each lane, with an MTU of up to 9000. Run it with the same options on every box. Without\n"
    "--apply, it leaves the box as it was.\n\n";

typedef struct options {
  int boxes;
  double wait_s;
  bool routes, apply, undo;
  setup_range pool;
  const char *root;
} options;

static volatile sig_atomic_t stop;
static void on_signal(int number) { stop = number; }

static void read_pool(const arx_option *option, const char *text) {
  char digits[INET_ADDRSTRLEN];
  struct in_addr start = {0};
  uint64_t prefix = 0;
  int length = 0;
  const bool parsed = sscanf(text, "%15[0-9.]/%n", digits, &length) == 1 && length &&
                      inet_pton(AF_INET, digits, &start) && arx_parse_whole(text + length, &prefix);
  const uint32_t address = ntohl(start.s_addr), first = address >> IN_CLASSA_NSHIFT;
  *(setup_range *)option->into = (setup_range){address, (uint32_t)prefix};
  if (!parsed || prefix < SETUP_WIDEST_POOL || prefix > SETUP_PREFIX || address << prefix || !first ||
      first == IN_LOOPBACKNET || IN_MULTICAST(address) || IN_BADCLASS(address))
    arx_refuse_value(option, text, "an IPv4 range such as 10.80.0.0/16, with a prefix from %d to %d",
                     SETUP_WIDEST_POOL, SETUP_PREFIX);
}

static void read_root(const arx_option *option, const char *text) {
  if (strlen(text) > PATH_MAX / 2 || !*text || access(setup_format("%s/", text).text, F_OK))
    arx_refuse_value(option, text, "a folder that exists");
  arx_read_text(option, text);
}

static options parse(int argc, char **argv) {
  options given = {.wait_s = DEFAULT_WAIT_S, .root = ""};
  const arx_option known[] = {
      {"boxes", "N", "Wait for N boxes, this one included", arx_read_whole, &given.boxes, 2, SETUP_MAX_BOXES},
      {"wait", "S", "Wait S seconds for the boxes, and for each check of --apply (60)", arx_read_real,
       &given.wait_s, 0, LONGEST_WAIT_S},
      {"routes", NULL, "Add IP routes and forwarding, so that all boxes reach each other with no LAN",
       arx_read_switch, &given.routes},
      {"subnets", "RANGE", "Take the subnets from this range (by default 10.77.0.0/16 first)", read_pool,
       &given.pool},
      {"apply", NULL, "Write the netplan and its sysctls, and put them in force; needs root", arx_read_switch,
       &given.apply},
      {"undo", NULL, "Take back the last --apply on this box; needs root", arx_read_switch, &given.undo},
      {"root", "DIR", "With --apply or --undo: change only the files under DIR, and no port", read_root,
       &given.root},
      {0}};
  arx_parse_options("setup", argc, argv, help, known, "it finds the boxes by itself");
  const char *mistake = NULL;
  if (given.undo && (given.apply || given.boxes || given.routes || given.pool.prefix))
    mistake = "--undo works on this box alone, and takes no option but --root";
  else if (!given.undo && !given.boxes)
    mistake = "`arx setup` needs --boxes N, the number of boxes; see `arx setup --help`";
  else if (*given.root && !given.undo && !given.apply)
    mistake = "--root says where --apply or --undo writes; add one of them";
  if (mistake) exit(arx_say(ARX_EXIT_USAGE, "%s", mistake));
  return given;
}

/* Keeps out a second `arx setup`, by locking the network namespace until this process ends. */
static arx_status lock_box(arx_error *error) {
  const int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  if (fd >= 0 && !flock(fd, LOCK_EX | LOCK_NB)) return ARX_OK;
  if (errno != EWOULDBLOCK) return arx_fail(error, ARX_ERROR_SYSTEM, "cannot lock /proc/self/ns/net: %m");
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "another `arx setup` is running on this box; wait for it, or stop it");
}

static void report_limits(const setup_box *box, const setup_assignment *own) {
  if (own->mtu < SETUP_MAX_MTU)
    arx_say(0,
            "%s gets an MTU of %u, since no larger frame got through; for more speed, let the switch pass "
            "frames of 9216 bytes, and run this again with sudo on every box",
            own->name, own->mtu);
  for (const setup_entry *e = box->entries; e < box->entries + box->entry_count; e++)
    if (e->index == box->found[own->port].index && !e->ipv6 && !e->route && e->range.address != own->address)
      arx_say(0,
              "%s also has %s/%u, which NCCL may use instead of the plan's address; if another file in "
              "/etc/netplan sets it, remove it there",
              own->name, e->host.text, e->range.prefix);
}

/* Warns of each port that gets a small MTU, has other addresses too, or is left out of the plan. */
static void report_ports(const setup_box *box, const setup_plan *plan) {
  const setup_assignment *own = plan->own;
  for (int i = 0; i < (int)box->record.port_count; i++) {
    const setup_port *port = &plan->boxes[plan->self].ports[i];
    if (own < plan->own + plan->own_count && own->port == i)
      report_limits(box, own++);
    else if (port->carrier)
      arx_say(0, "leaving out %s: %s", port->name,
              port->heard ? "the far end has no interface left for it" : "no box answers on its cable");
    else if (plan->ends_a_chain)
      arx_say(0,
              "leaving out %s: it has no cable, so the boxes form a chain; for a ring, plug one in and run "
              "this again",
              port->name);
    else if (port->addresses[0])
      arx_say(0, "leaving out %s: it has an address, but no cable", port->name);
  }
}

/* Reloading a port may end the SSH session that started `arx setup`. The work must not stop half done. */
static void ignore_hangup(void) {
  signal(SIGHUP, SIG_IGN);
  signal(SIGPIPE, SIG_IGN);
}

static int fail_unchanged(const arx_error *error) {
  const int status = error ? arx_say_error(error) : ARX_EXIT_FAILURE;
  return arx_say(status, "nothing was changed");
}

static arx_status print_plan(const setup_plan *plan, arx_error *error) {
  setup_file file = {0};
  setup_print_netplan(plan, &file);
  if (fputs(file.text, stdout) >= 0 && !fflush(stdout)) return ARX_OK;
  clearerr(stdout); /* otherwise `arx` would report the error again at exit */
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot write the output: %m");
}

static int plan_and_apply(const options *given, setup_box *box, setup_plan *plan) {
  arx_error error;
  if (setup_set_down_ports(box, true, &error)) return fail_unchanged(&error);
  setup_meeting *meeting = setup_meet(box, given->wait_s, &stop, plan->boxes);
  if (!meeting) return fail_unchanged(NULL);
  if (!given->apply) setup_leave(meeting);
  if (setup_make_plan(plan, &box->record, &error) || print_plan(plan, &error)) {
    if (!given->apply) return fail_unchanged(&error);
    setup_abort(meeting, &error);
    setup_leave(meeting);
    return fail_unchanged(NULL);
  }
  report_ports(box, plan);
  if (!given->apply) return 0;
  ignore_hangup();
  if (!setup_apply(meeting, box, plan, given->root)) return ARX_EXIT_FAILURE;
  if (*given->root) return 0;
  for (int i = 0; i < plan->own_count; i++)
    box->found[plan->own[i].port].up = true; /* so setup_set_down_ports leaves this port up */
  return arx_say(0,
                 "the plan is in force, and every box reaches its peers; now run "
                 "`arx run --boxes %d -- arx doctor` on every box",
                 given->boxes);
}

int arx_command_setup(int argc, char **argv) {
  static setup_box box;
  static setup_plan plan;
  const options given = parse(argc, argv);
  arx_error error;
  signal(SIGCHLD, SIG_DFL); /* with SIGCHLD ignored, waitpid could not get exit statuses */
  if ((given.apply || given.undo) && !*given.root && geteuid())
    return arx_say(ARX_EXIT_FAILURE, "%s needs root; run it with sudo; nothing was changed",
                   given.undo ? "--undo" : "--apply");
  if (lock_box(&error)) return fail_unchanged(&error);
  if (given.undo) {
    ignore_hangup();
    return setup_undo(given.root, &error) ? arx_say_error(&error) : 0;
  }
  const setup_mode mode = *given.root ? SETUP_WRITE_FILES : given.apply ? SETUP_APPLY : SETUP_PRINT;
  box.record = (setup_record){.pool = given.pool, .boxes = given.boxes, .routes = given.routes, .mode = mode};
  if ((given.apply && setup_check_apply(given.root, &error)) || setup_examine(&box, &error))
    return fail_unchanged(&error);

  /* From here on, a signal must not kill the process: it has to tell the other boxes and restore the
   * ports. */
  const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
    if (signal(caught[i], on_signal) == SIG_IGN) signal(caught[i], SIG_IGN);
  const int status = plan_and_apply(&given, &box, &plan);
  return setup_set_down_ports(&box, false, &error) ? arx_say_error(&error) : status;
}
