/* Launchers send each other their states, and each computes the same membership from those states. Until the
 * job starts, launchers may come and go. */
#include <string.h>

#include "cli/job/meeting.h"
#include "cluster/events.def"
#include "transport/common/events.def"

enum { FIRST_PORT = 90, PORTS = 10 }; /* a launcher listens on a TCP port from ARX_PORT + 90 to + 99 */

#define FIRST_NOTICE (3 * ARX_SECOND)
/* After giving up, a launcher spends TELL_NEWCOMERS telling new launchers why. It exits no sooner than
 * SHORTEST_STAY, which is longer, so that a launcher restarted by systemd does not hear the old reason. */
#define TELL_NEWCOMERS (2 * ARX_SECOND)
#define SHORTEST_STAY (2500 * ARX_MS)
#define LONGEST_STAY (10 * ARX_SECOND)

typedef struct meeting {
  const job_options *options;
  uint64_t wait_until, sent_at, listed_at, complete_at; /* complete_at: when the group's `id` last changed */
  bool ignores_newcomers; /* set near the end, when a new launcher may belong to the next job */
  job_state sent;
  int heard_count;
  job_member heard[ARX_MAX_NODES]; /* the last state of each other launcher on the map */
  job_start start;                 /* its group: this launcher, and those in `heard` at JOB_WAITING */
  cluster_view view;
  arx_cabling cabling;
} meeting;

/* Logs the fabric's warnings only as information, since the ranks will report the same faults. If --wait runs
 * out, `meet` repeats them as warnings. */
static void log_quietly(const arx_event *event) { arx_log(ARX_LOG_INFO, "%s", event->text); }

/* Waits for a usable RoCE port and an IPv4 interface, which at boot come in any order. Starts the fabric. */
static arx_status await_network(meeting *m, arx_error *error) {
  arx_error why, reported = {0};
  while (arx_ports_await_roce(why.text) || job_interfaces_list(&m->start.interfaces, &why)) {
    if (arx_now() >= m->wait_until)
      return arx_fail(error, ARX_ERROR_SYSTEM, "after %d s (--wait), %s", m->options->wait_s, why.text);
    if (strcmp(why.text, reported.text) != 0) arx_log(ARX_LOG_NOTICE, "waiting: %s", why.text);
    reported = why;
    arx_sleep(CLUSTER_REPEAT_EVERY);
  }
  arx_event_set_handler(log_quietly);
  if (cluster_join(&m->view, CLUSTER_LAUNCHERS, &m->cabling, error)) return error->status;
  const bool lost_carrier = !arx_fabric_counters().rdma && arx_ports_await_roce(why.text);
  return lost_carrier ? arx_fail(error, ARX_ERROR_SYSTEM, "%s", why.text) : ARX_OK;
}

static arx_status listen_for_launchers(meeting *m, arx_error *error) {
  cluster_listener *listener = &m->start.listener;
  long base;
  if (arx_setting_number(ARX_SET_PORT, &base, error)) return error->status;
  const int first = (int)base + FIRST_PORT, last = first + PORTS - 1;
  if (last > UINT16_MAX)
    return arx_fail(error, ARX_ERROR_USAGE, "--boxes needs the ports up to %d; lower ARX_PORT", last);
  for (int port = first; port <= last; port++) {
    listener->at.v4 = (struct sockaddr_in){AF_INET, htons(m->start.own.port = (uint16_t)port)};
    if ((listener->fd = cluster_listen(&listener->at)) >= 0) return ARX_OK;
  }
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "cannot listen on any TCP port from %d to %d (%m); set another ARX_PORT on every box",
                  first, last);
}

/* ---- States ---- */

static job_member *find_heard(meeting *m, uint64_t node) {
  for (int i = 0; i < m->heard_count; i++)
    if (m->heard[i].node == node) return &m->heard[i];
  return NULL;
}

static job_member member_at(const arx_node *node, const job_state *state) {
  job_member member = {node->id, {node->box}, *state};
  arx_clean_name(memcpy(member.box.name, node->name, sizeof node->name), sizeof node->name);
  return member;
}

static void receive_states(meeting *m) {
  job_state state;
  cluster_refresh(&m->view);
  for (int i = m->heard_count - 1; i >= 0; i--)
    if (arx_map_find(&m->view.map, m->heard[i].node) == ARX_NO_NODE) m->heard[i] = m->heard[--m->heard_count];
  for (int node; (node = cluster_receive(&m->view, &state, sizeof state)) != ARX_NO_NODE;) {
    const arx_node *sender = &m->view.map.nodes[node];
    if (arx_box_find(&m->cabling, sender->box) == ARX_NO_BOX || !job_state_parse(&state)) continue;
    job_member *member = find_heard(m, sender->id);
    if (!member && !m->ignores_newcomers) member = &m->heard[m->heard_count++];
    if (member) *member = member_at(sender, &state);
  }
}

static void send_state(meeting *m, uint64_t now) {
  const arx_map *map = &m->view.map;
  if (now < m->sent_at + CLUSTER_REPEAT_EVERY && !memcmp(&m->start.own, &m->sent, sizeof m->sent)) return;
  for (int node = 1; node < map->count; node++)
    if (cluster_is_member(&m->view, node) && (!m->ignores_newcomers || find_heard(m, map->nodes[node].id)))
      cluster_send(&m->view, map->nodes[node].id, &m->start.own, sizeof m->start.own);
  m->sent = m->start.own;
  m->sent_at = now;
}

static bool still_waits(const meeting *m, const job_member *other) {
  return other->state.stage == JOB_WAITING &&
         cluster_is_member(&m->view, arx_map_find(&m->view.map, other->node));
}

/* Lists the interfaces again until one is chosen, since a better one may yet come up. */
static void update_interfaces(meeting *m, uint64_t now) {
  job_interfaces *listed = &m->start.interfaces, present;
  if (m->start.own.chosen != JOB_NONE || now < m->listed_at + CLUSTER_REPEAT_EVERY) return;
  m->listed_at = now;
  if (!job_interfaces_list(&present, &(arx_error){0})) *listed = present;
  m->start.own.address_count = (uint8_t)job_address_count(listed);
  for (int i = 0; i < m->start.own.address_count; i++) {
    const struct in_addr address = job_address(listed, i);
    if (m->start.own.addresses[i].s_addr != address.s_addr) m->start.reached_by[i] = 0;
    m->start.own.addresses[i] = address;
  }
}

static arx_status update_membership(meeting *m, uint64_t now, arx_error *error) {
  job_membership *group = &m->start.group;
  for (size_t i = 0; arx_warning(i); i++)
    if (arx_event_is(arx_warning(i), ARX_EVENT_PEER_HAS_OTHER_VERSION) ||
        arx_event_is(arx_warning(i), ARX_EVENT_PEER_HAS_OTHER_RELEASE))
      return arx_fail(error, ARX_ERROR_SYSTEM, "%s", arx_warning(i)->text);
  group->members[0] = member_at(&m->view.map.nodes[0], &m->start.own);
  group->count = 1;
  for (const job_member *other = m->heard; other < m->heard + m->heard_count; other++) {
    if (other->state.stage == JOB_GAVE_UP) {
      m->start.own.stage = JOB_OTHER_GAVE_UP;
      return arx_fail(error, ARX_ERROR_SYSTEM, "%s gave up: %s", other->box.name, other->state.why);
    }
    if (still_waits(m, other)) group->members[group->count++] = *other;
  }
  if (job_membership_check(group, m->view.map.nodes[0].id, error)) return error->status;
  if (group->id != m->start.own.membership) {
    job_start_reset(&m->start);
    m->complete_at = now;
    m->listed_at = 0; /* choose among the interfaces as they are now */
  }
  return ARX_OK;
}

/* ---- The loop ---- */

static arx_line describe_attendance(const meeting *m) {
  const job_membership *group = &m->start.group;
  arx_line line = arx_format("%d of %d boxes are here: %s", group->count, m->options->boxes, group->names);
  for (const arx_box *box = m->cabling.boxes; box < m->cabling.boxes + m->cabling.box_count; box++) {
    bool has_left = box->flags & ARX_NODE_SERVES(CLUSTER_LAUNCHERS);
    for (int i = 0; i < group->count; i++) has_left &= group->members[i].box.id != box->id;
    if (has_left) ARX_APPEND(line.text, "; %s came, and no longer answers", box->name);
  }
  return line;
}

static arx_status meet(meeting *m, job_plan *plan, arx_error *error) {
  job_start *start = &m->start;
  long timeout_s;
  if (arx_setting_number(ARX_SET_TIMEOUT_S, &timeout_s, error)) return error->status;
  int reported_count = 0;
  for (uint64_t began = arx_now(), now = began;; arx_sleep(CLUSTER_REFRESH_EVERY), now = arx_now()) {
    receive_states(m);
    if (!m->cabling.box_count) continue; /* the map does not have this node yet */
    update_interfaces(m, now);
    /* Once this box has joined the head, the job may start at any time, so keep the membership fixed. */
    if (!start->star.joined && update_membership(m, now, error)) return error->status;
    if (start->group.id) {
      if (job_start_advance(start, cluster_is_settled(&m->view) ? &m->cabling : NULL, plan)) return ARX_OK;
      /* Give up after ARX_TIMEOUT_S. A box that has chosen its interface waits longer, so that it hears the
       * reason from the box that could not choose one. */
      if (now >= m->complete_at + timeout_s * ARX_SECOND + (start->own.chosen == JOB_NONE ? 0 : LONGEST_STAY))
        return job_start_explain(start, error);
    } else if (now >= m->wait_until) {
      for (size_t i = 0; arx_warning(i); i++) arx_log(ARX_LOG_WARN, "%s", arx_warning(i)->text);
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "after %d s (--wait), %s. Run the same command on the other boxes, with the same "
                      "ARX_JOB and version "
                      "of arx; if it is already running there, `arx run -- arx doctor` finds what is wrong "
                      "with the cables. A box "
                      "between them that is not in the job must run `arx relay`",
                      m->options->wait_s, describe_attendance(m).text);
    } else if (now >= began + FIRST_NOTICE && start->group.count != reported_count) {
      arx_log(ARX_LOG_NOTICE, "waiting: %s", describe_attendance(m).text);
      reported_count = start->group.count;
    }
    m->ignores_newcomers = start->star.joined;
    send_state(m, now);
  }
}

/* Stays, and keeps relaying, until the other launchers have given up too, or for LONGEST_STAY. Only the
 * launcher that found the reason announces it: if the others repeated it, launchers that keep restarting
 * would hear the reason for ever. */
static void give_up(meeting *m, const arx_error *error) {
  cluster_star_close(&m->start.star);
  if (m->start.own.stage == JOB_WAITING) m->start.own.stage = JOB_GAVE_UP;
  arx_append(m->start.own.why, sizeof m->start.own.why, "%s", error->text);
  for (uint64_t since = arx_now(), now = since; now < since + LONGEST_STAY; now = arx_now()) {
    m->ignores_newcomers = now >= since + TELL_NEWCOMERS;
    receive_states(m);
    send_state(m, now);
    bool all_know = true;
    for (int i = 0; i < m->heard_count; i++) all_know &= !still_waits(m, &m->heard[i]);
    if (all_know && now >= since + SHORTEST_STAY) return;
    arx_sleep(CLUSTER_REFRESH_EVERY);
  }
}

int job_meet(const job_options *options, job_plan *plan) {
  static meeting m;
  arx_error error;
  m.options = options;
  m.wait_until = arx_now() + options->wait_s * ARX_SECOND;
  m.start.master = options->request.address_given ? options->address : NULL;
  m.start.own = (job_state){options->request, .chosen = JOB_NONE};
  const bool joined = !listen_for_launchers(&m, &error) && !await_network(&m, &error);
  if (joined && !meet(&m, plan, &error)) return 0;
  job_say("nothing was started: %s", error.text);
  if (joined) give_up(&m, &error);
  return error.status == ARX_ERROR_USAGE ? ARX_EXIT_USAGE : ARX_EXIT_FAILURE;
}
