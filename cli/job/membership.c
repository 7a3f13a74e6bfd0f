#include "cli/job/membership.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "transport/common/config.h"

#define NAME_THE_JOBS "give each job its own ARX_JOB, or start one after the other"

bool job_state_parse(job_state *state) {
  arx_clean_name(state->request.head, sizeof state->request.head);
  arx_clean_name(state->why, sizeof state->why);
  return state->address_count <= JOB_MAX_INTERFACES && state->chosen >= JOB_NONE &&
         state->chosen < state->address_count && state->request.rank >= JOB_NONE &&
         state->request.rank < state->request.boxes && state->request.boxes <= JOB_MAX_BOXES &&
         state->stage <= JOB_OTHER_GAVE_UP;
}

static int by_name(const void *left, const void *right) {
  const job_member *a = left, *b = right;
  const int order = strverscmp(a->name, b->name);
  return order ? order : (a->box > b->box) - (a->box < b->box);
}

static arx_status check_pair(const job_member *one, const job_member *other, arx_error *error) {
  const job_request *a = &one->state.request, *b = &other->state.request;
  if (one->box == other->box)
    return arx_fail(error, ARX_ERROR_SYSTEM, "two jobs are starting at once on %s; " NAME_THE_JOBS,
                    one->name);
  if (a->boxes != b->boxes)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s has --boxes %d and %s has --boxes %d; if these are two jobs, " NAME_THE_JOBS,
                    one->name, a->boxes, other->name, b->boxes);
  if (a->command != b->command)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s have different commands; if two jobs are starting at once, " NAME_THE_JOBS
                    ". If this is one job, give it the same ARX_JOB on every box",
                    one->name, other->name);
  if (a->plugins_only != b->plugins_only || a->tuner_mode != b->tuner_mode)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s and %s differ in %s; give every box the same", one->name,
                    other->name,
                    a->tuner_mode == b->tuner_mode ? "--plugins-only" : "--tuner or ARX_TUNER_MODE");
  if (a->port && b->port && a->port != b->port)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_PORT, or the command's flag for it, is %d on %s but %d on %s; correct one, or leave it out",
        a->port, one->name, b->port, other->name);
  if (a->has_address && b->has_address)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "MASTER_ADDR, or the command's flag for it, leads %s and %s each to itself, as localhost "
                    "does; give all the head's address, or leave it out",
                    one->name, other->name);
  if (a->rank != JOB_NONE && a->rank == b->rank)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s are both given rank %d; correct RANK or --node-rank, or leave them out",
                    one->name, other->name, a->rank);
  return ARX_OK;
}

void job_membership_list(const job_membership *group, char *text, size_t capacity) {
  for (int i = 0; i < group->count; i++)
    arx_append(text, capacity, "%s%s", i ? ", " : "", group->members[i].name);
}

/* Makes `member` the head because of `by`, unless an earlier reason, `first_by`, has picked another. */
static arx_status propose(job_membership *group, int member, const char *by, const char **first_by,
                          arx_error *error) {
  const job_member *proposed = &group->members[member];
  if (*first_by && group->head != member)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s makes %s the head, but %s makes it %s; correct one, or leave it out", *first_by,
                    group->members[group->head].name, by, proposed->name);
  if (proposed->state.request.rank > 0)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s makes %s the head, but it is given rank %d; the head's is 0",
                    by, proposed->name, proposed->state.request.rank);
  group->head = member;
  *first_by = by;
  return ARX_OK;
}

static arx_status propose_named(job_membership *group, const char *name, const char **by, arx_error *error) {
  char names[ARX_ERROR_BYTES / 2] = "";
  int named = JOB_NONE, count = 0;
  for (int i = 0; i < group->count; i++)
    if (!strcasecmp(group->members[i].name, name)) named = i, count++;
  if (count == 1) return propose(group, named, "--head", by, error);
  job_membership_list(group, names, sizeof names);
  return arx_fail(error, ARX_ERROR_SYSTEM, "--head is \"%s\"; give a name that just one box has: %s", name,
                  names);
}

static arx_status find_head(job_membership *group, arx_error *error) {
  const char *by = NULL;
  bool names_address = false;
  for (int i = 0; i < group->count; i++) {
    const job_request *request = &group->members[i].state.request;
    if ((request->head[0] && propose_named(group, request->head, &by, error)) ||
        (request->rank == 0 && propose(group, i, "rank 0", &by, error)) ||
        (request->has_address && propose(group, i, "MASTER_ADDR or its flag", &by, error)))
      return error->status;
    names_address |= request->names_address;
  }
  if (by) return ARX_OK;
  if (names_address)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_ADDR, or the command's flag for it, is no address of a box that was given it; correct "
        "it, leave it out, or name its box with --head");
  /* Ranks differ and none is 0, so some box has none. */
  for (group->head = 0; group->members[group->head].state.request.rank != JOB_NONE;) group->head++;
  return ARX_OK;
}

arx_status job_membership_check(job_membership *group, uint64_t own_node, arx_error *error) {
  const int boxes = group->members[0].state.request.boxes; /* checked to be the same on all */
  char names[ARX_ERROR_BYTES / 2] = "";
  uint64_t nodes[JOB_MAX_BOXES];
  group->id = 0;
  qsort(group->members, group->count, sizeof *group->members, by_name);
  for (int i = 0; i < group->count; i++)
    for (int j = i + 1; j < group->count; j++)
      if (check_pair(&group->members[i], &group->members[j], error)) return error->status;
  if (group->count < boxes) return ARX_OK;
  if (group->count > boxes) {
    job_membership_list(group, names, sizeof names);
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "--boxes is %d, but %d are starting (%s); if these are two jobs, " NAME_THE_JOBS, boxes,
                    group->count, names);
  }
  if (find_head(group, error)) return error->status;
  group->port = 0;
  for (int i = 0; i < boxes; i++) {
    if ((nodes[i] = group->members[i].node) == own_node) group->self = i;
    if (group->members[i].state.request.port) group->port = group->members[i].state.request.port;
  }
  group->id = arx_hash(nodes, boxes * sizeof *nodes) | 1;
  return ARX_OK;
}

/* The members in the order of the cables. Boxes that only relay drop out, and members that the cabling lacks
 * come last. */
static void order_members(const job_membership *group, const arx_cabling *cabling, int order[JOB_MAX_BOXES]) {
  const arx_shape shape = arx_shape_of(cabling);
  bool placed[JOB_MAX_BOXES] = {false};
  for (int place = 0, count = 0; place <= cabling->box_count; place++)
    for (int i = 0; i < group->count; i++)
      if (!placed[i] &&
          (place == cabling->box_count || cabling->boxes[shape.order[place]].id == group->members[i].box)) {
        placed[i] = true;
        order[count++] = i;
      }
}

void job_membership_rank(const job_membership *group, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]) {
  const int count = group->count;
  int order[JOB_MAX_BOXES] = {0}, at = 0, next = 0;
  bool taken[JOB_MAX_BOXES + 1] = {false};
  order_members(group, cabling, order);
  while (order[at] != group->head) at++;
  /* Towards the neighbour whose name comes first, so that a ring gets the same ranks at every start. */
  const int step = order[(at + 1) % count] <= order[(at + count - 1) % count] ? 1 : count - 1;
  for (int i = 0; i < count; i++)
    if ((ranks[i] = group->members[i].state.request.rank) != JOB_NONE) taken[ranks[i]] = true;
  for (int i = 0; i < count; i++, at = (at + step) % count) {
    while (taken[next]) next++;
    if (ranks[order[at]] == JOB_NONE) ranks[order[at]] = next++;
  }
}
