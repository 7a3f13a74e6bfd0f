#include "cli/status/inquiry.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define ASK_EVERY \
  (200 * ARX_MS) /* a rate is taken over this time, and a lost question is repeated after it */

const status_process *status_find(const status_inquiry *inquiry, uint64_t node) {
  for (int i = 0; i < inquiry->count; i++)
    if (inquiry->processes[i].node.id == node) return &inquiry->processes[i];
  return NULL;
}

uint32_t status_pid(const status_inquiry *inquiry, const status_process *process) {
  if (process->reply) return process->reply->answer.pid;
  for (int i = 0; i < inquiry->count; i++) {
    const status_reply *reply = inquiry->processes[i].reply;
    for (int l = 0; reply && l < reply->answer.lanes; l++)
      if (reply->lanes[l].peer == process->node.id) return reply->lanes[l].peer_pid;
  }
  return 0;
}

static void drop_replies(status_process *process) {
  free(process->reply);
  free(process->earlier);
  process->reply = process->earlier = NULL;
}

/* The visited node's map says who there is. A later one corrects an earlier. */
static void follow_map(status_inquiry *inquiry, const status_reply *reply) {
  for (int i = 0; i < inquiry->count; i++) inquiry->processes[i].node.standing = ARX_GONE;
  for (const arx_node_record *node = reply->nodes; node < reply->nodes + reply->answer.nodes; node++) {
    status_process *process = (status_process *)status_find(inquiry, node->id);
    if (!process && inquiry->count < ARX_MAX_NODES)
      *(process = &inquiry->processes[inquiry->count++]) = (status_process){0};
    if (process) process->node = *node;
  }
  for (int i = inquiry->count; i-- > 0;) {
    status_process *process = &inquiry->processes[i];
    if (process->node.standing != ARX_LIVE) drop_replies(process);
    if (process->node.standing <= ARX_GONE) *process = inquiry->processes[--inquiry->count];
  }
}

static void take(status_inquiry *inquiry, status_reply *reply) {
  if (reply->answer.nodes) follow_map(inquiry, reply);
  status_process *process = (status_process *)status_find(inquiry, reply->answer.head.from);
  if (!process || process->node.standing != ARX_LIVE) {
    free(reply);
    return;
  }
  if (process->earlier)
    free(process->reply);
  else
    process->earlier = process->reply;
  process->reply = reply;
  process->ask_at = arx_now() + ASK_EVERY;
}

/* Returns when to ask again, or 0 once nobody is left to ask. */
static uint64_t ask_those_due(status_inquiry *inquiry, bool rates) {
  uint64_t now = arx_now(), next = inquiry->count ? 0 : UINT64_MAX;
  for (status_process *process = inquiry->processes; process < inquiry->processes + inquiry->count;
       process++) {
    if (process->node.standing != ARX_LIVE || (rates ? process->earlier : process->reply)) continue;
    if (now >= process->ask_at) {
      status_door_ask(&inquiry->door, process->node.id);
      process->ask_at = now + ASK_EVERY;
    }
    if (!next || process->ask_at < next) next = process->ask_at;
  }
  return next;
}

static int by_name(const void *one, const void *other) {
  const arx_node_record *a = one, *b = other;
  int order = strverscmp(a->name, b->name);
  return order ? order : (a->id > b->id) - (a->id < b->id);
}

static void enter_rank(status_inquiry *inquiry, const arx_rank_record *record) {
  status_communicator *found = inquiry->communicators, *end = found + inquiry->communicator_count;
  while (found < end && found->any->communicator != record->communicator) found++;
  if (found == inquiry->communicators + STATUS_MAX_COMMUNICATORS) return;
  if (found == end) inquiry->communicators[inquiry->communicator_count++] = (status_communicator){record};
  if (found->any->world == record->world) found->ranks[record->rank] = record;
}

bool status_inquire(status_inquiry *inquiry, const arx_config *config, bool rates, uint64_t deadline) {
  status_door *door = &inquiry->door;
  door->config = config;
  door->fd = -1;
  bool open = status_door_open(door, deadline);
  while (open && arx_now() < deadline && (door->fd >= 0 || status_door_open(door, deadline))) {
    uint64_t next = ask_those_due(inquiry, rates);
    if (!next) break;
    size_t bytes = 0;
    const char *data = status_door_take(door, next < deadline ? next : deadline, &bytes);
    status_reply *reply = data ? status_read_reply(data, bytes) : NULL;
    if (reply) take(inquiry, reply);
  }
  status_door_shut(door);
  qsort(inquiry->processes, (size_t)inquiry->count, sizeof *inquiry->processes, by_name);
  for (int i = 0; i < inquiry->count; i++) {
    const status_reply *reply = inquiry->processes[i].reply;
    for (int r = 0; reply && r < reply->answer.ranks; r++) enter_rank(inquiry, &reply->ranks[r]);
  }
  return inquiry->count > 0;
}

void status_forget(status_inquiry *inquiry) {
  while (inquiry->count) drop_replies(&inquiry->processes[--inquiry->count]);
  inquiry->communicator_count = 0;
}
