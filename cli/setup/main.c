#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/setup/apply.h"
#include "cli/setup/meeting.h"
#include "cli/setup/print.h"
#include "cli/setup/setup.h"

enum { DEFAULT_WAIT_S = 60, LONGEST_WAIT_S = 3600 };

static const char help[] =
    "Usage: arx setup --boxes N [OPTION...]\n"
    "       arx setup --undo [--root DIR]\n\n"
    "Finds the cabling of the RoCE ports, which need no addresses, and prints this box's netplan: a subnet\n"
    "for each lane, with an MTU of up to 9000. Start the same line on every box. Only --apply keeps a "
    "change.\n\n";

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
  if (!setup_parse_pool(text, option->into))
    arx_refuse_value(option, text, "an IPv4 range such as 10.80.0.0/16, with a prefix from %d to %d",
                     SETUP_WIDEST_POOL, SETUP_PREFIX);
}

static void read_root(const arx_option *option, const char *text) {
  struct stat about;
  if (strlen(text) > PATH_MAX / 2 || stat(text, &about) || !S_ISDIR(about.st_mode))
    arx_refuse_value(option, text, "a folder that exists");
  arx_read_text(option, text);
}

static options parse(int argc, char **argv) {
  options given = {.wait_s = DEFAULT_WAIT_S};
  const arx_option known[] = {
      {"boxes", "N", "Wait for N boxes, this one included", arx_read_whole, &given.boxes, 2, SETUP_MAX_BOXES},
      {"wait", "S", "Wait S seconds for them (60)", arx_read_real, &given.wait_s, 0, LONGEST_WAIT_S},
      {"routes", NULL, "Add IP routes and forwarding, so that all boxes reach each other with no LAN",
       arx_read_switch, &given.routes},
      {"subnets", "RANGE", "Take the subnets from this range (first 10.77.0.0/16)", read_pool, &given.pool},
      {"apply", NULL, "Write the netplan and its sysctls, and put them in force; needs root", arx_read_switch,
       &given.apply},
      {"undo", NULL, "Take back the last --apply on this box; needs root", arx_read_switch, &given.undo},
      {"root", "DIR", "With --apply or --undo: change only files, and those under DIR", read_root,
       &given.root},
      {0}};
  arx_parse_options("setup", argc, argv, help, known, "it finds the boxes by itself");
  const char *mistake = NULL;
  if (given.undo && (given.apply || given.boxes || given.routes || given.pool.prefix))
    mistake = "--undo works on this box alone, and takes no option but --root";
  else if (!given.undo && !given.boxes)
    mistake = "`arx setup` needs --boxes N, the number of boxes; see `arx setup --help`";
  else if (given.root && !given.undo && !given.apply)
    mistake = "--root says where --apply or --undo writes; add one of them";
  if (mistake) exit(arx_say(ARX_EXIT_USAGE, "%s", mistake));
  return given;
}

/* An abstract socket leaves no file, ends with the process, and reaches as far as the interfaces do. */
static arx_status lock_box(arx_error *error) {
  static const char name[] = "\0arx-setup";
  struct sockaddr_un address = {AF_UNIX};
  memcpy(address.sun_path, name, sizeof name);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd >= 0 &&
      !bind(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + sizeof name - 1))
    return ARX_OK;
  if (errno != EADDRINUSE) return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a socket: %m");
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "another `arx setup` is running on this box; wait for it, or stop it");
}

typedef struct outcome {
  const setup_box *box;
  const setup_plan *plan;
} outcome;

static void report_other_address(void *context, const setup_entry *entry) {
  const outcome *o = context;
  for (unsigned i = 0; !entry->route && i < o->box->record.port_count; i++) {
    const setup_lane *lane = o->box->found[i].index == entry->index ? setup_lane_on(o->plan, i) : NULL;
    if (lane && entry->range.address != setup_address(lane->subnet, o->plan->self))
      arx_say(0,
              "%s also has %s/%u, which NCCL may take in place of the plan's; if another file in "
              "/etc/netplan gives it, remove it there",
              o->box->record.ports[i].name, setup_show(entry->range.address).text, entry->range.prefix);
  }
}

static bool ends_a_chain(const setup_plan *plan) {
  uint64_t neighbours = 0;
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++)
    for (int box = 0; box < plan->box_count && lane->port_of[plan->self] != SETUP_NONE; box++)
      neighbours |= (uint64_t)(box != plan->self && lane->port_of[box] != SETUP_NONE) << box;
  return plan->box_count > 2 && __builtin_popcountll(neighbours) == 1;
}

/* Says what the plan leaves out or limits. Returns a bit for each port that it covers. */
static unsigned report_ports(const setup_box *box, const setup_plan *plan) {
  const setup_record *own = &plan->boxes[plan->self];
  unsigned covered = 0;
  for (unsigned i = 0; i < own->port_count; i++) {
    const setup_port *port = &own->ports[i];
    const setup_lane *lane = setup_lane_on(plan, i);
    covered |= (unsigned)(lane != NULL) << i;
    if (lane && lane->mtu < SETUP_MAX_MTU)
      arx_say(0,
              "%s gets an MTU of %u, since no larger frame got through; for more speed, let the switch pass "
              "frames of 9216 bytes, and run this again with sudo on every box",
              port->name, lane->mtu);
    if (lane) continue;
    if (port->carrier)
      arx_say(0, "leaving out %s: %s", port->name,
              port->heard ? "the far end has no interface left for it" : "no box answers on its cable");
    else if (ends_a_chain(plan))
      arx_say(0,
              "leaving out %s: it has no cable, so the boxes form a chain; for a ring, plug one in and run "
              "this again",
              port->name);
    else if (port->addresses[0])
      arx_say(0, "leaving out %s: it has an address, but no cable", port->name);
  }
  setup_each_entry(report_other_address, &(outcome){box, plan});
  return covered;
}

/* The change may end the SSH session that started it, which must not leave the work half done. */
static void ignore_hangup(void) {
  signal(SIGHUP, SIG_IGN);
  signal(SIGPIPE, SIG_IGN);
}

static int unchanged(const arx_error *error) {
  const int status = error ? arx_say_error(error) : ARX_EXIT_FAILURE;
  return arx_say(status, "nothing was changed");
}

static arx_status print_plan(const setup_plan *plan, arx_error *error) {
  setup_print_netplan(plan, stdout);
  if (!fflush(stdout) && !ferror(stdout)) return ARX_OK;
  clearerr(stdout); /* or `arx` would report it again when it ends */
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot write the output: %m");
}

/* `kept` gets the ports that must stay up. */
static int plan_and_apply(const options *given, const setup_box *box, setup_plan *plan, unsigned *kept) {
  arx_error error;
  if (setup_set_ports(box, true, 0, &error)) return unchanged(&error);
  setup_meeting *meeting = setup_meet(box, given->wait_s, &stop, plan->boxes);
  if (!meeting) return unchanged(NULL);
  if (!given->apply) setup_leave(meeting);
  if (setup_make_plan(plan, &box->record, &error) || print_plan(plan, &error)) {
    if (!given->apply) return unchanged(&error);
    setup_abort(meeting, &error);
    setup_leave(meeting);
    return unchanged(NULL);
  }
  const unsigned covered = report_ports(box, plan);
  if (!given->apply) return 0;
  ignore_hangup();
  if (!setup_apply(meeting, box, plan, given->root)) return ARX_EXIT_FAILURE;
  *kept = covered;
  if (given->root) return 0;
  return arx_say(0,
                 "the plan is in force, and every box reaches its peers; now run `arx run --boxes %d -- arx "
                 "doctor` on all",
                 given->boxes);
}

int arx_command_setup(int argc, char **argv) {
  static setup_plan plan;
  const options given = parse(argc, argv);
  arx_error error;
  signal(SIGCHLD, SIG_DFL); /* ignored, it would lose the statuses of the tools */
  if (given.undo) {
    if (setup_check_rights(given.root, "--undo", &error) || lock_box(&error)) return unchanged(&error);
    ignore_hangup();
    return setup_undo(given.root, &error) ? arx_say_error(&error) : 0;
  }
  const setup_mode mode = given.root ? SETUP_WRITE_FILES : given.apply ? SETUP_APPLY : SETUP_PRINT;
  setup_box box = {
      .record = {.pool = given.pool, .boxes = given.boxes, .routes = given.routes, .mode = mode}};
  if (lock_box(&error) || (given.apply && setup_check_apply(given.root, &error)) ||
      setup_examine(&box, &error))
    return unchanged(&error);

  /* From here on, the other boxes must hear of a signal, and the ports must go back down. */
  const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
    if (signal(caught[i], on_signal) == SIG_IGN) signal(caught[i], SIG_IGN);
  unsigned kept = 0;
  const int status = plan_and_apply(&given, &box, &plan, &kept);
  return setup_set_ports(&box, false, kept, &error) ? arx_say_error(&error) : status;
}
