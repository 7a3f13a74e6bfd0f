#include "transport/vote.h"

#include <inttypes.h>

#include "transport/state.h"

/* Any other mark is a yes: the sum of the tickets that its voter found, made odd. Tickets are random, so a
 * yes from an earlier group of the same name never matches. */
enum { UNMARKED = 0, NO = 2 };

void arx_vote_open(arx_vote *vote, uint64_t group, size_t size) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  *vote = (arx_vote){.size = size, .looked_at = f->context.now};
  for (size_t i = 0; i < ARX_MAX_BALLOTS && !vote->ballot; i++) {
    uint64_t ticket;
    if (f->ballots[i].ticket || !f->context.host.random(&ticket, sizeof ticket)) continue;
    vote->ballot = &f->ballots[i];
    *vote->ballot = (arx_ballot){group, ticket | 1, UNMARKED};
    arx_wireup_self_changed(&f->wireup);
  }
  arx_unlock(&f->context);
}

void arx_vote_close(arx_vote *vote) {
  if (!vote->ballot) return;
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  *vote->ballot = (arx_ballot){0};
  vote->ballot = NULL;
  arx_wireup_self_changed(&f->wireup);
  arx_unlock(&f->context);
}

static void go_on_waiting(arx_vote *vote, uint64_t now) {
  if (now < vote->looked_at + ARX_SECOND) vote->waited += now - vote->looked_at; /* or nobody was waiting */
  vote->looked_at = now;
}

/* Calls the roll. Each member of a ring has two of the others for neighbours. */
static uint64_t judge(arx_vote *vote, arx_wireup *w, bool must) {
  size_t found = 0, neighbours = 0;
  uint64_t sum = 0;
  bool has_own = false;
  for (int i = 0; i < w->map.count; i++) {
    const arx_node *node = &w->map.nodes[i];
    for (size_t b = 0; b < ARX_MAX_BALLOTS && w->map.standing[i] > ARX_GONE; b++) {
      const arx_ballot *ballot = &node->ballots[b];
      if (!ballot->ticket || ballot->group != vote->ballot->group) continue;
      if (ballot->mark == NO || found == vote->size) return NO;
      vote->voters[found++] = (struct arx_voter){node->id, node->version, ballot->ticket};
      sum += ballot->ticket;
      has_own |= ballot->ticket == vote->ballot->ticket;
      neighbours += i && arx_route_to(w, node->id)->paths[0].hops == 1;
    }
  }
  if (neighbours > 2) return NO;
  bool all_here = found == vote->size && has_own;
  if (!must && !(all_here && arx_wireup_settled(w))) return UNMARKED;
  return all_here && neighbours == 2 ? sum | 1 : NO;
}

bool arx_vote_cast(arx_vote *vote) {
  if (!vote->ballot || vote->ballot->mark != UNMARKED) return true;
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  go_on_waiting(vote, f->context.now);
  uint64_t mark = judge(vote, &f->wireup, vote->waited >= f->context.config.lane_timeout);
  if (mark != UNMARKED) {
    vote->ballot->mark = mark;
    vote->waited = 0;
    arx_wireup_self_changed(&f->wireup);
  }
  arx_unlock(&f->context);
  return mark != UNMARKED;
}

/* A node that was forgotten can come back with an old account, which says nothing of a later ballot. */
static uint64_t mark_of(const arx_map *map, const struct arx_voter *voter) {
  int index = arx_map_find(map, voter->node);
  if (index == ARX_NO_NODE || map->nodes[index].version < voter->version) return UNMARKED;
  const arx_ballot *ballots = map->nodes[index].ballots;
  for (size_t b = 0; b < ARX_MAX_BALLOTS; b++)
    if (ballots[b].ticket == voter->ticket) return ballots[b].mark;
  return NO; /* it has ended the group */
}

static arx_status wait_for(arx_vote *vote, arx_wireup *w, uint64_t node, arx_error *error) {
  const arx_context *c = w->context;
  int index = arx_map_find(&w->map, node);
  bool lives =
      (index != ARX_NO_NODE && w->map.standing[index] == ARX_LIVE) || arx_wireup_frozen(w, node, NULL);
  uint64_t limit = lives ? c->config.accept_timeout : c->config.timeout;
  go_on_waiting(vote, c->now);
  if (vote->waited < limit) return ARX_AGAIN;
  vote->waited = 0;
  arx_fail(error, ARX_ERROR_REMOTE, "%s has waited %" PRIu64 " s (%s) to hear whether %s sees a ring too.",
           c->self.name, limit / ARX_SECOND, lives ? "ARX_ACCEPT_TIMEOUT_S" : "ARX_TIMEOUT_S",
           index == ARX_NO_NODE ? "another rank" : w->map.nodes[index].name);
  arx_explain_no_route(w, node, error->text, sizeof error->text);
  return error->status;
}

arx_status arx_vote_count(arx_vote *vote, bool *ring, arx_error *error) {
  *ring = false;
  if (!vote->ballot || vote->ballot->mark == NO) return ARX_OK;
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  uint64_t awaited = 0;
  bool differs = false;
  for (size_t i = 0; i < vote->size; i++) {
    uint64_t mark = mark_of(&f->wireup.map, &vote->voters[i]);
    if (mark == UNMARKED) awaited = vote->voters[i].node;
    differs |= mark != UNMARKED && mark != vote->ballot->mark;
  }
  arx_status status = awaited && !differs ? wait_for(vote, &f->wireup, awaited, error) : ARX_OK;
  arx_unlock(&f->context);
  *ring = !awaited && !differs;
  return status;
}
