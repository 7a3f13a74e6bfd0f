#include "cli/job/roster.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "transport/common/config.h"

#define NAME_THE_JOBS "give each job its own ARX_JOB, or start one after the other"

bool job_card_parse(const char *data, size_t bytes, job_card *card) {
  const size_t common = offsetof(job_card, head);
  if (bytes < common) return false;
  *card = (job_card){0};
  memcpy(card, data, common);
  arx_clean_name(card->version, sizeof card->version);
  const bool same = !strcmp(card->version, ARX_VERSION);
  if (same && bytes != sizeof *card) return false;
  if (same) memcpy(card, data, sizeof *card);
  arx_clean_name(card->version, sizeof card->version);
  arx_clean_name(card->name, sizeof card->name);
  arx_clean_name(card->head, sizeof card->head);
  arx_clean_name(card->why, sizeof card->why);
  return card->address_count <= JOB_MAX_INTERFACES && card->chosen_plus_one <= card->address_count &&
         card->rank_plus_one <= card->boxes && card->mood <= JOB_WAS_TOLD;
}

static int by_name(const void *left, const void *right) {
  const job_member *a = left, *b = right;
  const int order = strverscmp(a->card.name, b->card.name);
  return order ? order : (a->box > b->box) - (a->box < b->box);
}

static arx_status check_pair(const job_member *one, const job_member *other, arx_error *error) {
  const job_card *a = &one->card, *b = &other->card;
  if (strcmp(a->version, b->version) != 0)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s runs arx %s and %s runs arx %s; install the same on every box", a->name, a->version,
                    b->name, b->version);
  if (one->box == other->box)
    return arx_fail(error, ARX_ERROR_SYSTEM, "two jobs are starting at once on %s; " NAME_THE_JOBS, a->name);
  if (a->boxes != b->boxes)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s has --boxes %d and %s has --boxes %d; if these are two jobs, " NAME_THE_JOBS, a->name,
                    a->boxes, b->name, b->boxes);
  if (a->command != b->command)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s have different commands; if two jobs are starting at once, " NAME_THE_JOBS
                    ". If this is one job, give it the same ARX_JOB on every box",
                    a->name, b->name);
  if (a->plugins_only != b->plugins_only || a->tuner_mode != b->tuner_mode)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s and %s differ in %s; give every box the same", a->name,
                    b->name, a->tuner_mode == b->tuner_mode ? "--plugins-only" : "--tuner or ARX_TUNER_MODE");
  if (a->given_port && b->given_port && a->given_port != b->given_port)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_PORT, or the command's flag for it, is %d on %s but %d on %s; correct one, or leave it out",
        a->given_port, a->name, b->given_port, b->name);
  if (a->has_address && b->has_address)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "MASTER_ADDR, or the command's flag for it, leads %s and %s each to itself, as localhost "
                    "does; give all the head's address, or leave it out",
                    a->name, b->name);
  if (a->rank_plus_one && a->rank_plus_one == b->rank_plus_one)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s and %s are both given rank %d; correct RANK or --node-rank, or leave them out",
                    a->name, b->name, a->rank_plus_one - 1);
  return ARX_OK;
}

static void list_names(const job_roster *roster, char names[ARX_ERROR_BYTES]) {
  names[0] = '\0';
  for (int i = 0; i < roster->count; i++)
    arx_append(names, ARX_ERROR_BYTES, "%s%s", i ? ", " : "", roster->members[i].card.name);
}

/* Makes `member` the head, unless something else has made another one so. */
static arx_status propose(job_roster *roster, int member, const char *by, const char **first_by,
                          arx_error *error) {
  const job_card *card = &roster->members[member].card;
  if (*first_by && roster->head != member)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s makes %s the head, but %s makes it %s; correct one, or leave it out", *first_by,
                    roster->members[roster->head].card.name, by, card->name);
  if (card->rank_plus_one > 1)
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s makes %s the head, but it is given rank %d; the head's is 0",
                    by, card->name, card->rank_plus_one - 1);
  roster->head = member;
  *first_by = by;
  return ARX_OK;
}

static arx_status propose_named(job_roster *roster, const char *name, const char **by, arx_error *error) {
  char names[ARX_ERROR_BYTES];
  int named = JOB_NONE, count = 0;
  for (int i = 0; i < roster->count; i++)
    if (!strcasecmp(roster->members[i].card.name, name)) named = i, count++;
  if (count == 1) return propose(roster, named, "--head", by, error);
  list_names(roster, names);
  return arx_fail(error, ARX_ERROR_SYSTEM, "--head is \"%s\"; give a name that just one box has: %s", name,
                  names);
}

static arx_status find_head(job_roster *roster, arx_error *error) {
  const char *by = NULL;
  bool names_address = false;
  for (int i = 0; i < roster->count; i++) {
    const job_card *card = &roster->members[i].card;
    if ((card->head[0] && propose_named(roster, card->head, &by, error)) ||
        (card->rank_plus_one == 1 && propose(roster, i, "rank 0", &by, error)) ||
        (card->has_address && propose(roster, i, "MASTER_ADDR or its flag", &by, error)))
      return error->status;
    names_address |= card->names_address;
  }
  if (by) return ARX_OK;
  if (names_address)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "MASTER_ADDR, or the command's flag for it, is no address of a box that was given it; correct "
        "it, leave it out, or name its box with --head");
  /* Ranks differ and none is 0, so some box has none. */
  for (roster->head = 0; roster->members[roster->head].card.rank_plus_one;) roster->head++;
  return ARX_OK;
}

arx_status job_roster_check(job_roster *roster, uint64_t own_node, int boxes, arx_error *error) {
  char names[ARX_ERROR_BYTES];
  uint64_t nodes[JOB_MAX_BOXES];
  roster->number = 0;
  qsort(roster->members, roster->count, sizeof *roster->members, by_name);
  for (int i = 0; i < roster->count; i++)
    for (int j = i + 1; j < roster->count; j++)
      if (check_pair(&roster->members[i], &roster->members[j], error)) return error->status;
  if (roster->count < boxes) return ARX_OK;
  if (roster->count > boxes) {
    list_names(roster, names);
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "--boxes is %d, but %d are starting (%.300s); if these are two jobs, " NAME_THE_JOBS,
                    boxes, roster->count, names);
  }
  if (find_head(roster, error)) return error->status;
  roster->given_port = 0;
  for (int i = 0; i < boxes; i++) {
    if ((nodes[i] = roster->members[i].node) == own_node) roster->self = i;
    if (roster->members[i].card.given_port) roster->given_port = roster->members[i].card.given_port;
  }
  roster->number = arx_hash(nodes, boxes * sizeof *nodes) | 1;
  return ARX_OK;
}

/* The members in the doctor's order. Boxes that only relay drop out, and any that it lacks come last. */
static void order_members(const job_roster *roster, const arx_cabling *cabling, int order[JOB_MAX_BOXES]) {
  const arx_shape shape = arx_shape_of(cabling);
  bool placed[JOB_MAX_BOXES] = {false};
  for (int place = 0, count = 0; place <= cabling->box_count; place++)
    for (int i = 0; i < roster->count; i++)
      if (!placed[i] &&
          (place == cabling->box_count || cabling->boxes[shape.order[place]].id == roster->members[i].box)) {
        placed[i] = true;
        order[count++] = i;
      }
}

void job_roster_rank(const job_roster *roster, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]) {
  const int count = roster->count;
  int order[JOB_MAX_BOXES] = {0}, at = 0, next = 0;
  bool taken[JOB_MAX_BOXES + 1] = {false};
  order_members(roster, cabling, order);
  while (order[at] != roster->head) at++;
  /* Towards the neighbour whose name comes first, so that a ring gets the same ranks at every start. */
  const int step = order[(at + 1) % count] <= order[(at + count - 1) % count] ? 1 : count - 1;
  for (int i = 0; i < count; i++)
    if ((ranks[i] = roster->members[i].card.rank_plus_one - 1) != JOB_NONE) taken[ranks[i]] = true;
  for (int i = 0; i < count; i++, at = (at + step) % count) {
    while (taken[next]) next++;
    if (ranks[order[at]] == JOB_NONE) ranks[order[at]] = next++;
  }
}
