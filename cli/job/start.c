/* The steps from a complete membership to the job's start. Every box probes every address of every other box,
 * and chooses the best of its own addresses that all have reached. Then all boxes connect to the head, which
 * starts the job on all of them or on none. */
#include <arpa/inet.h>
#include <string.h>

#include "cli/job/meeting.h"

#define PROBE_EVERY (100 * ARX_MS)
/* How long to wait for a better interface than one that works: enough for TCP to resend a SYN, after 1 s. */
#define CHOICE_TIMEOUT (2 * ARX_SECOND)

void job_start_reset(job_start *start) {
  const job_membership *group = &start->group;
  for (int box = 0; box < JOB_MAX_BOXES; box++)
    for (int i = 0; i < JOB_MAX_ADDRESSES; i++) cluster_probe_reset(&start->probes[box][i]);
  cluster_probe_reset(&start->master_probe);
  start->master_unreached.status = ARX_OK;
  cluster_star_close(&start->star);
  start->star = cluster_star_new(group->id ? group->count : 0, group->self, group->head, group->id);
  memset(start->reached_by, 0, sizeof start->reached_by);
  start->choose_at = 0;
  start->own.chosen = JOB_NONE;
  start->own.membership = group->id;
}

static arx_endpoint endpoint_of(const job_state *state, int address) {
  return (arx_endpoint){.v4 = {AF_INET, htons(state->port), state->addresses[address]}};
}

/* Probes each address of member `box`. The greeting tells that member that the probed address works. */
static void probe(job_start *start, int box, uint64_t now) {
  const job_state *state = &start->group.members[box].state;
  if (box == start->star.self || state->membership != start->star.key || state->chosen != JOB_NONE) return;
  const cluster_greeting greeting = cluster_star_greeting(&start->star, box, false);
  for (int i = 0; i < state->address_count; i++) {
    const arx_endpoint far = endpoint_of(state, i);
    cluster_probe *one = &start->probes[box][i];
    if (one->reach.tried && now >= one->began + PROBE_EVERY) cluster_probe_reset(one);
    cluster_probe_advance(one, &far, &greeting, sizeof greeting);
  }
}

/* Accepts the connections of boxes that probe this one or join its star (cluster/cluster.h). A greeting must
 * have the star's key, which only processes on the fabric know, so strangers on the LAN are kept out. */
static void accept_callers(job_start *start) {
  cluster_star *star = &start->star;
  cluster_greeting got;
  for (int fd; (fd = cluster_accept(&start->listener, &got)) >= 0; cluster_close(&fd)) {
    if (got.key != star->key || got.to != star->self || got.from >= star->size || got.from == star->self)
      continue;
    arx_endpoint own = {0};
    getsockname(fd, &own.any, &(socklen_t){sizeof own});
    for (int i = 0; i < job_address_count(&start->interfaces); i++)
      if (job_address(&start->interfaces, i).s_addr == own.v4.sin_addr.s_addr)
        start->reached_by[i] |= 1U << got.from;
    if (!got.joins || star->self != star->head) continue;
    cluster_close(&star->sockets[got.from]);
    star->sockets[got.from] = fd;
    fd = -1;
  }
}

static bool all_reach(const job_start *start, int address) {
  return __builtin_popcount(start->reached_by[address]) == start->star.size - 1;
}

static bool reaches_master(job_start *start, uint64_t now) {
  cluster_probe *probe = &start->master_probe;
  if (!start->master) return true;
  const cluster_outcome outcome =
      cluster_probe_master(probe, start->master, start->group.port, &start->master_unreached);
  if (outcome == CLUSTER_BROKEN && now >= probe->began + PROBE_EVERY) cluster_probe_reset(probe);
  if (outcome == CLUSTER_DONE) start->master_unreached.status = ARX_OK;
  return outcome == CLUSTER_DONE;
}

/* Fails unless the boxes that need them have reached the addresses that the user's variables name. The
 * address `excused` is left out. */
static arx_status check_named(const job_start *start, in_addr_t excused, arx_error *error) {
  const job_interfaces *own = &start->interfaces;
  const job_membership *group = &start->group;
  if (own->misnamed.status) return (*error = own->misnamed).status;
  for (int i = 0; i < own->named.count; i++)
    for (int box = 0; box < group->count && own->named.list[i].address.s_addr != excused; box++) {
      const cluster_named_address *named = &own->named.list[i];
      const bool needs_it = named->for_all || box == group->head || group->self == group->head;
      if (box != group->self && needs_it && !(start->reached_by[own->count + i] >> box & 1))
        return arx_fail(error, ARX_ERROR_SYSTEM,
                        "%s means %s, which %s does not reach; unset it, and arx picks an address that all "
                        "boxes reach",
                        named->variable, inet_ntoa(named->address), group->members[box].box.name);
    }
  return ARX_OK;
}

static void choose_interface(job_start *start, uint64_t now) {
  if (!reaches_master(start, now) || check_named(start, INADDR_NONE, &(arx_error){0})) return;
  for (int i = 0; start->own.chosen == JOB_NONE && i < start->interfaces.count; i++) {
    if (!all_reach(start, i)) continue;
    if (!start->choose_at) start->choose_at = now + CHOICE_TIMEOUT;
    if (i == 0 || now >= start->choose_at) start->own.chosen = i;
  }
}

static int first_undecided(const job_membership *group) {
  for (int box = 0; box < group->count; box++)
    if (group->members[box].state.membership != group->id || group->members[box].state.chosen == JOB_NONE)
      return box;
  return JOB_NONE;
}

/* On the head: sends every box the ranks, which starts the job. False while a box has yet to connect. */
static bool welcome_all(job_start *start, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]) {
  cluster_star *star = &start->star;
  for (int *fd = star->sockets; fd < star->sockets + star->size; fd++)
    if (*fd >= 0 && cluster_read(*fd, &(char){0}, 1) != CLUSTER_PENDING) cluster_close(fd); /* it has left */
  if (!cabling || cluster_star_missing(star) != CLUSTER_NOBODY) return false;
  job_membership_rank(&start->group, cabling, ranks);
  cluster_star_send(star, ranks, JOB_MAX_BOXES * sizeof *ranks);
  return true;
}

bool job_start_advance(job_start *start, const arx_cabling *cabling, job_plan *plan) {
  const job_membership *group = &start->group;
  const uint64_t now = arx_now();
  for (int box = 0; box < group->count; box++) probe(start, box, now);
  accept_callers(start);
  choose_interface(start, now);
  if (start->own.chosen == JOB_NONE || first_undecided(group) != JOB_NONE) return false;
  const job_state *head = &group->members[group->head].state;
  const arx_endpoint at = endpoint_of(head, head->chosen);
  int ranks[JOB_MAX_BOXES] = {0};
  if (group->self == group->head ? !welcome_all(start, cabling, ranks)
                                 : cluster_star_join(&start->star, &at, ranks, sizeof ranks) != CLUSTER_DONE)
    return false;
  *plan = (job_plan){start->star, ranks[group->self], group->port, at.v4.sin_addr,
                     start->interfaces.list[start->own.chosen]};
  for (int box = 0; box < group->count; box++)
    memcpy(plan->names[box], group->members[box].box.name, ARX_BOX_BYTES);
  return plan->rank >= 0 && plan->rank < group->count && !plan->rank == (group->self == group->head);
}

arx_status job_start_explain(const job_start *start, arx_error *error) {
  const job_membership *group = &start->group;
  const char *variable = start->interfaces.named_by;
  if (start->own.chosen != JOB_NONE) {
    int late = first_undecided(group);
    if (late == JOB_NONE && group->self == group->head) late = cluster_star_missing(&start->star);
    return arx_fail(error, ARX_ERROR_SYSTEM, "all boxes came, but %s did not get ready; see its log",
                    group->members[late < 0 ? group->head : late].box.name);
  }
  /* If no interface works, a variable that names the best one is not at fault. */
  in_addr_t excused = start->interfaces.list[0].address.s_addr;
  for (int i = 0; i < start->interfaces.count; i++)
    if (all_reach(start, i)) excused = INADDR_NONE;
  arx_error why = start->master_unreached;
  if (why.status || check_named(start, excused, &why))
    return arx_fail(error, ARX_ERROR_SYSTEM, "on %s, %s", group->members[group->self].box.name, why.text);
  arx_fail(error, ARX_ERROR_SYSTEM,
           "%s has no interface on which all boxes reach it over IPv4. Give all boxes IPv4 addresses on one "
           "LAN or run `arx setup --apply --routes`%s%s, and let TCP through the firewall there; arx tried "
           "port %d",
           group->members[group->self].box.name, variable ? ", correct or unset " : "",
           variable ? variable : "", start->own.port);
  for (int i = 0; i < start->interfaces.count; i++) {
    const job_interface *interface = &start->interfaces.list[i];
    arx_append(error->text, sizeof error->text, "%s %s (%s) is not reached by", i ? ";" : ".",
               interface->name, inet_ntoa(interface->address));
    for (int box = 0, count = 0; box < group->count; box++)
      if (box != group->self && !(start->reached_by[i] >> box & 1))
        arx_append(error->text, sizeof error->text, "%s %s", count++ ? "," : "",
                   group->members[box].box.name);
  }
  return error->status;
}
