#include "transport/lane.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/discovery.h"
#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/link_verbs.h"
#include "transport/memory.h"
#include "transport/relay.h"

#define ONE_WARNING_IN (10 * ARX_SECOND) /* a cable has several lanes, which fail together */

arx_lane *arx_lane_new(arx_fabric *f, int fd) {
  for (int tries = 0; tries < ARX_MAX_LANES && f->lane_at[++f->last_label % ARX_MAX_LANES];) tries++;
  uint16_t label = f->last_label;
  arx_lane *lane = f->lane_at[label % ARX_MAX_LANES] ? NULL : calloc(1, sizeof *lane);
  if (!lane || !arx_watch(f, EPOLL_CTL_ADD, fd, EPOLLIN, ARX_ON_LANE, label) ||
      !arx_socket_open(&lane->socket, fd)) {
    close(fd);
    free(lane);
    return NULL;
  }
  lane->fabric = f;
  lane->label = label;
  lane->beat_gap = f->config.lane_timeout / ARX_BEATS;
  lane->made_at = lane->heard_at = lane->beat_at = f->now;
  f->lane_at[label % ARX_MAX_LANES] = lane;
  arx_lane **end = &f->lanes;
  while (*end) end = &(*end)->next;
  *end = lane;
  return lane;
}

void arx_lane_check_socket(arx_lane *lane) {
  int failure = lane->socket.failure;
  bool backlog = arx_socket_backlog(&lane->socket);
  if (failure == EPIPE || failure == ECONNRESET) {
    arx_lane_fail(lane, ARX_LOSS_PEER_GONE, "the process there closed it or ended");
  } else if (failure) {
    errno = failure;
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its socket failed: %m");
  } else if (backlog != lane->watching_output) {
    arx_watch(lane->fabric, EPOLL_CTL_MOD, lane->socket.fd, backlog ? EPOLLIN | EPOLLOUT : EPOLLIN,
              ARX_ON_LANE, lane->label);
    lane->watching_output = backlog;
  }
}

void arx_lane_say(arx_lane *lane, arx_message_type type, const void *body, size_t bytes) {
  arx_socket_send(&lane->socket, type, 0, (struct iovec){(void *)body, bytes}, (struct iovec){0});
  arx_lane_check_socket(lane);
}

void arx_lane_return_ticket(const arx_ticket *ticket, bool sent) {
  if (ticket->slot) arx_relay_release(ticket->slot);
  if (ticket->request) arx_sender_piece_done(ticket->request, ticket->epoch, sent);
}

void arx_lane_fail(arx_lane *lane, arx_loss loss, const char *format, ...) {
  if (lane->state >= ARX_FAILED) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(lane->why, sizeof lane->why, format, arguments);
  va_end(arguments);
  lane->state = ARX_FAILED;
  lane->loss = loss;
  arx_remind(lane->fabric, 0);
}

/* A peer that ends is no fault, unless it was relaying. Its other neighbours may have said so first. */
static bool worth_a_warning(const arx_lane *lane) {
  const arx_fabric *f = lane->fabric;
  if (lane->peer.node == f->warned_peer && f->now < f->warned_at + ONE_WARNING_IN) return false;
  if (lane->loss != ARX_LOSS_PEER_GONE) return lane->loss == ARX_LOSS_FAULT;
  bool just_bypassed = lane->bypassed_at && f->now < lane->bypassed_at + f->config.lane_timeout;
  return just_bypassed || arx_node_relays_through(&f->map.nodes[0], lane->peer.node);
}

static void report_loss(const arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  bool warn = worth_a_warning(lane);
  if (warn) f->warned_peer = lane->peer.node, f->warned_at = f->now;
  f->counters.lanes_lost++;
  f->lost_a_lane |= lane->loss != ARX_LOSS_MEANT;
  if (f->exiting) {
    arx_log(ARX_LOG_INFO, "the lane from %s to %s sent %llu bytes and received %llu", lane->port.device,
            lane->peer.name, (unsigned long long)lane->sent_bytes, (unsigned long long)lane->received_bytes);
    return;
  }
  arx_log(warn ? ARX_LOG_WARN : ARX_LOG_INFO, "lost the lane from %s to %s on %s: %s%s", lane->port.device,
          lane->peer_port.device, lane->peer.name, lane->why, warn ? "; traffic moves to what is left" : "");
}

static void close_lane(arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  if (lane->was_up) {
    arx_lane_read(lane); /* a failed send can come before the last frames, or the goodbye, are read */
    if (lane->loss == ARX_LOSS_MEANT) arx_lane_say(lane, ARX_MESSAGE_BYE, NULL, 0);
    report_loss(lane);
    arx_gossip_self_changed(f);
  }
  if (lane->link) lane->link->close(lane);
  arx_relay_drop_waiting(lane);
  arx_discovery_lane_ended(lane);
  epoll_ctl(f->epoll_fd, EPOLL_CTL_DEL, lane->socket.fd, NULL);
  arx_socket_close(&lane->socket);
  f->lane_at[lane->label % ARX_MAX_LANES] = NULL;
  lane->state = ARX_CLOSED;
}

void arx_lanes_reap(arx_fabric *f) {
  ARX_EACH_LANE (f, lane) {
    if (lane->state == ARX_FAILED) close_lane(lane);
  }
  /* A closed lane stays while other lanes still send from its slots. */
  for (arx_lane **at = &f->lanes; *at;) {
    arx_lane *lane = *at;
    if (lane->state != ARX_CLOSED || lane->channels[ARX_SMALL].held || lane->channels[ARX_BULK].held) {
      at = &lane->next;
      continue;
    }
    *at = lane->next;
    arx_relay_free(lane);
    free(lane);
  }
}

void arx_lanes_tick(arx_fabric *f) {
  uint64_t limit = f->config.lane_timeout;
  arx_verbs_destroy_husks(f, f->now);
  ARX_EACH_LANE (f, lane) {
    if (lane->state >= ARX_FAILED || arx_lane_must_wait(lane)) continue;
    if (f->now > lane->heard_at + limit) arx_lane_read(lane); /* it may be this process that was held up */
    if (f->now > lane->heard_at + limit || (lane->state != ARX_UP && f->now > lane->made_at + 2 * limit)) {
      arx_lane_fail(lane, ARX_LOSS_FAULT, "%s within %llu ms (ARX_LANE_TIMEOUT_MS)",
                    lane->state == ARX_TESTING ? "no test write crossed it" : "no answer",
                    (unsigned long long)(limit / ARX_MS));
    } else if (lane->state != ARX_JOINING) {
      if (f->now >= lane->beat_at) {
        arx_lane_say(lane, ARX_MESSAGE_BEAT, NULL, 0);
        lane->beat_at = f->now - f->now % lane->beat_gap + lane->beat_gap; /* all lanes beat in one wake-up */
      }
      arx_remind(f, lane->beat_at);
      if (lane->state == ARX_UP && lane->pairs) arx_verbs_watch(lane);
    }
  }
}
