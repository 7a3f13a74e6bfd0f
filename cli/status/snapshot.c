#include <stdlib.h>
#include <string.h>

#include "cli/status/status.h"

/* Rates are measured over this time, and an unanswered request is repeated after it. */
#define ASK_EVERY (200 * ARX_MS)

const status_process *status_find(const status_snapshot *snapshot, uint64_t node) {
  for (int i = 0; i < snapshot->count; i++)
    if (snapshot->processes[i].node.id == node) return &snapshot->processes[i];
  return NULL;
}

uint32_t status_pid(const status_snapshot *snapshot, const status_process *process) {
  if (process->reply) return process->reply->header.pid;
  for (int i = 0; i < snapshot->count; i++) {
    const status_reply *reply = snapshot->processes[i].reply;
    for (int l = 0; reply && l < reply->header.lanes; l++)
      if (reply->lanes[l].peer == process->node.id) return reply->lanes[l].peer_pid;
  }
  return 0;
}

static void drop_replies(status_process *process) {
  free(process->reply);
  free(process->earlier);
  process->reply = process->earlier = NULL;
}

/* Replaces the list of processes. Only the process that the client is connected to sends such a list. */
static void update_processes(status_snapshot *snapshot, const status_reply *reply) {
  for (int i = 0; i < snapshot->count; i++) snapshot->processes[i].node.liveness = ARX_GONE;
  for (const arx_node_record *node = reply->nodes; node < reply->nodes + reply->header.nodes; node++) {
    status_process *process = (status_process *)status_find(snapshot, node->id);
    if (!process && snapshot->count < ARX_MAX_NODES)
      *(process = &snapshot->processes[snapshot->count++]) = (status_process){0};
    if (process) process->node = *node;
  }
  /* Removes the processes that are ARX_UNREACHED or ARX_GONE. That includes any that the reply omits. */
  for (int i = snapshot->count; i-- > 0;) {
    status_process *process = &snapshot->processes[i];
    if (process->node.liveness != ARX_LIVE) drop_replies(process);
    if (process->node.liveness <= ARX_GONE) *process = snapshot->processes[--snapshot->count];
  }
}

static void record_reply(status_snapshot *snapshot, status_reply *reply) {
  if (reply->header.nodes) update_processes(snapshot, reply);
  status_process *process = (status_process *)status_find(snapshot, reply->header.head.from);
  if (!process || process->node.liveness != ARX_LIVE) {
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

/* Asks each process whose request is due. Returns when to ask again: UINT64_MAX while the list of processes
 * has not arrived, and 0 once nobody is left to ask. */
static uint64_t ask_those_due(status_snapshot *snapshot, bool rates) {
  uint64_t now = arx_now(), next = snapshot->count ? 0 : UINT64_MAX;
  for (status_process *process = snapshot->processes; process < snapshot->processes + snapshot->count;
       process++) {
    if (process->node.liveness != ARX_LIVE || (rates ? process->earlier : process->reply)) continue;
    if (now >= process->ask_at) {
      status_ask(&snapshot->client, process->node.id);
      process->ask_at = now + ASK_EVERY;
    }
    if (!next || process->ask_at < next) next = process->ask_at;
  }
  return next;
}

static int by_name(const void *one, const void *other) {
  const arx_node_record *a = one, *b = other; /* a status_process begins with its node */
  int order = strverscmp(a->name, b->name);
  return order ? order : (a->id > b->id) - (a->id < b->id);
}

static bool is_ambiguous(const status_snapshot *snapshot, const char *name, uint64_t box) {
  for (int i = 0; i < snapshot->count; i++)
    if (snapshot->processes[i].node.box != box && !strcmp(snapshot->processes[i].node.name, name))
      return true;
  return false;
}

/* `name` names the box of the process `node`. Adds that box's id to it, if another box has the same name. */
static void add_id_if_shared(const status_snapshot *snapshot, char *name, size_t capacity, uint64_t node) {
  const status_process *process = status_find(snapshot, node);
  if (process && process->name_is_shared) arx_add_box_id(name, capacity, process->node.box);
}

static void tell_boxes_apart(status_snapshot *snapshot) {
  status_process *end = snapshot->processes + snapshot->count;
  for (status_process *process = snapshot->processes; process < end; process++) {
    process->name_is_shared = is_ambiguous(snapshot, process->node.name, process->node.box);
    for (int i = 0; process->reply && i < process->reply->header.losses; i++) {
      arx_loss_record *loss = &process->reply->losses[i]; /* looked up by box: its peer may have ended */
      if (is_ambiguous(snapshot, loss->peer_box, loss->peer_box_id))
        arx_add_box_id(loss->peer_box, sizeof loss->peer_box, loss->peer_box_id);
    }
  }
  for (status_process *process = snapshot->processes; process < end; process++) {
    status_reply *reply = process->reply;
    add_id_if_shared(snapshot, process->node.name, sizeof process->node.name, process->node.id);
    for (int i = 0; reply && i < reply->header.lanes; i++)
      add_id_if_shared(snapshot, reply->lanes[i].peer_box, sizeof reply->lanes->peer_box,
                       reply->lanes[i].peer);
    for (int i = 0; reply && i < reply->header.records; i++)
      for (uint32_t rank = 0; rank < reply->ranks[i].world; rank++)
        add_id_if_shared(snapshot, reply->ranks[i].boxes[rank], sizeof *reply->ranks->boxes,
                         reply->ranks[i].members[rank]);
  }
}

static void record_rank(status_snapshot *snapshot, const arx_rank_record *record) {
  status_communicator *found = snapshot->communicators, *end = found + snapshot->communicator_count;
  while (found < end && found->any->communicator != record->communicator) found++;
  if (found == snapshot->communicators + STATUS_MAX_COMMUNICATORS) return;
  if (found == end) snapshot->communicators[snapshot->communicator_count++] = (status_communicator){record};
  if (found->any->world == record->world) found->ranks[record->rank] = record;
}

bool status_take_snapshot(status_snapshot *snapshot, const arx_config *config, bool rates,
                          uint64_t deadline) {
  status_client *client = &snapshot->client;
  while (snapshot->count) drop_replies(&snapshot->processes[--snapshot->count]);
  snapshot->communicator_count = 0;
  client->config = config;
  client->fd = -1;
  while (arx_now() < deadline && (client->fd >= 0 || status_connect(client, deadline))) {
    uint64_t next = ask_those_due(snapshot, rates);
    if (!next) break;
    size_t bytes = 0;
    const char *data = status_receive(client, next < deadline ? next : deadline, &bytes);
    status_reply *reply = data ? status_read_reply(data, bytes) : NULL;
    if (reply) record_reply(snapshot, reply);
  }
  status_disconnect(client);
  tell_boxes_apart(snapshot);
  qsort(snapshot->processes, (size_t)snapshot->count, sizeof *snapshot->processes, by_name);
  for (int i = 0; i < snapshot->count; i++) {
    const status_reply *reply = snapshot->processes[i].reply;
    for (int r = 0; reply && r < reply->header.records; r++) record_rank(snapshot, &reply->ranks[r]);
  }
  return snapshot->count > 0;
}
