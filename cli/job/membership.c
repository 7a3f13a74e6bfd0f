/* Whether the launchers that have found each other make one job, and who gets which rank. */
#include <stdlib.h>
#include <strings.h>

#include "cli/job/meeting.h"
#include "transport/common/config.h"

#define NAME_THE_JOBS "give each job its own ARX_JOB, or start one after the other"
#define WORKERS_FLAGS "--headless or a data-parallel rank above 0; leave that out on the head"

bool job_state_parse(job_state *state) {
  arx_clean_name(state->request.head, sizeof state->request.head);
  arx_clean_name(state->why, sizeof state->why);
  return state->address_count <= JOB_MAX_ADDRESSES && state->chosen >= JOB_NONE &&
         state->chosen < state->address_count && state->request.rank >= JOB_NONE &&
         state->request.rank < state->request.boxes && state->request.boxes <= JOB_MAX_BOXES &&
         state->stage <= JOB_OTHER_GAVE_UP;
}

static int by_name(const void *left, const void *right) {
  return arx_box_compare(&((const job_member *)left)->box, &((const job_member *)right)->box);
}

static arx_status check_pair(const job_member *one, const job_member *other, arx_error *error) {
  const job_request *a = &one->state.request, *b = &other->state.request;
  const char *a_name = one->box.name, *b_name = other->box.name;
  if (one->box.id == other->box.id)
    return arx_fail(error, ARX_ERROR_SYSTEM, "two jobs are starting at once on %s; " NAME_THE_JOBS, a_name);
  if (a->boxes != b->boxes)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s has --boxes %d and %s has --boxes %d; if these are two jobs, " NAME_THE_JOBS, a_name,
                    a->boxes, b_name, b->boxes);
  if (a->digest != b->digest)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s have different commands; if two jobs are starting at once, " NAME_THE_JOBS
                    ". If this is one job, give it the same ARX_JOB on every box",
                    a_name, b_name);
  const char *option = a->serving != b->serving ? "--deterministic or --overlap" : NULL;
  if (a->plugins_only != b->plugins_only) option = "--plugins-only";
  if (a->tuner_mode != b->tuner_mode) option = "--tuner or ARX_TUNER_MODE";
  if (option)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s and %s differ in %s; give every box the same options",
                    a_name, b_name, option);
  if (a->port && b->port && a->port != b->port)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_PORT, or the command's flag for it, is %d on %s but %d on %s; correct one, or leave it out",
        a->port, a_name, b->port, b_name);
  if (a->address_is_local && b->address_is_local)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_ADDR, or the command's flag for it, points at the box itself on both %s and %s, as "
        "localhost does; give every box the head's address, or leave it out",
        a_name, b_name);
  if (a->rank != JOB_NONE && a->rank == b->rank)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s are both given rank %d; correct or remove RANK, NODE_RANK or --node-rank",
                    a_name, b_name, a->rank);
  return ARX_OK;
}

/* Makes `member` the head because of `setting`, but fails if an earlier setting chose another member. */
static arx_status choose_head(job_membership *group, int member, const char *setting, arx_error *error) {
  const job_member *chosen = &group->members[member];
  if (group->head_chosen_by && group->head != member)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s makes %s the head, but %s makes it %s; correct one, or leave it out",
                    group->head_chosen_by, group->members[group->head].box.name, setting, chosen->box.name);
  if (chosen->state.request.rank > 0)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s makes %s the head, but it is given rank %d; the head must have rank 0", setting,
                    chosen->box.name, chosen->state.request.rank);
  if (chosen->state.request.is_worker)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s makes %s the head, but its command has " WORKERS_FLAGS,
                    setting, chosen->box.name);
  group->head = member;
  group->head_chosen_by = setting;
  return ARX_OK;
}

static arx_status find_head(job_membership *group, arx_error *error) {
  bool address_given = false;
  group->head_chosen_by = NULL;
  for (int i = 0; i < group->count; i++) {
    const job_request *request = &group->members[i].state.request;
    int named = 0, namesakes = 0;
    for (int j = 0; j < group->count; j++)
      if (!strcasecmp(group->members[j].box.name, request->head)) named = j, namesakes++;
    if (request->head[0] && namesakes != 1)
      return arx_fail(error, ARX_ERROR_SYSTEM, "--head is \"%s\"; give a name that just one box has: %s",
                      request->head, group->names);
    if ((request->head[0] && choose_head(group, named, "--head", error)) ||
        (request->rank == 0 && choose_head(group, i, "rank 0", error)) ||
        (request->address_is_local && choose_head(group, i, "MASTER_ADDR or its flag", error)))
      return error->status;
    address_given |= request->address_given;
  }
  if (group->head_chosen_by) return ARX_OK;
  if (address_given)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_ADDR, or the command's flag for it, is not a local address on any box where it is set; "
        "correct it, leave it out, or name the box that has the address with --head");
  for (group->head = 0; group->head < group->count; group->head++) {
    const job_request *request = &group->members[group->head].state.request;
    if (request->rank == JOB_NONE && !request->is_worker) return ARX_OK;
  }
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "no box can be the head, since each has a rank above 0, " WORKERS_FLAGS);
}

arx_status job_membership_check(job_membership *group, uint64_t own_node, arx_error *error) {
  const int boxes = group->members[0].state.request.boxes; /* checked to be the same on all */
  uint64_t nodes[JOB_MAX_BOXES];
  group->id = 0;
  group->names[0] = '\0';
  qsort(group->members, group->count, sizeof *group->members, by_name);
  for (int i = 0; i < group->count; i++) {
    arx_append(group->names, sizeof group->names, "%s%s", i ? ", " : "", group->members[i].box.name);
    for (int j = i + 1; j < group->count; j++)
      if (check_pair(&group->members[i], &group->members[j], error)) return error->status;
  }
  if (group->count < boxes) return ARX_OK;
  if (group->count > boxes)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "--boxes is %d, but %d boxes are starting (%s); if these are two jobs, " NAME_THE_JOBS,
                    boxes, group->count, group->names);
  if (find_head(group, error)) return error->status;
  group->port = group->members[group->head].state.request.free_port;
  for (int i = 0; i < boxes; i++) {
    if ((nodes[i] = group->members[i].node) == own_node) group->self = i;
    if (group->members[i].state.request.port) group->port = group->members[i].state.request.port;
  }
  group->id = arx_hash(nodes, boxes * sizeof *nodes) | 1;
  return ARX_OK;
}

void job_membership_rank(const job_membership *group, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]) {
  const arx_shape shape = arx_shape_of(cabling);
  const int count = group->count;
  int order[JOB_MAX_BOXES] = {0}, at = 0, next = 0; /* `order` has the members along the cables */
  bool taken[JOB_MAX_BOXES + 1] = {false};
  for (int place = 0, placed = 0; place < cabling->box_count; place++)
    for (int i = 0; i < count; i++)
      if (cabling->boxes[shape.order[place]].id == group->members[i].box.id) order[placed++] = i;
  while (order[at] != group->head) at++;
  /* Go round towards the neighbour whose name sorts first, so a ring gets the same ranks at every start. */
  const int step = order[(at + 1) % count] <= order[(at + count - 1) % count] ? 1 : count - 1;
  for (int i = 0; i < count; i++)
    if ((ranks[i] = group->members[i].state.request.rank) != JOB_NONE) taken[ranks[i]] = true;
  for (int i = 0; i < count; i++, at = (at + step) % count) {
    while (taken[next]) next++;
    if (ranks[order[at]] == JOB_NONE) ranks[order[at]] = next++;
  }
}
