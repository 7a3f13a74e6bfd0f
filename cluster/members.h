/* Membership: the processes that run the same command, such as all doctors, find each other on the fabric and
 * exchange messages. They share the job's fabric, so ranks and `arx relay` pass their messages on. There is
 * no coordinator, and members may come and go. */
#ifndef ARX_CLUSTER_MEMBERS_H
#define ARX_CLUSTER_MEMBERS_H

#include "base/clock.h"
#include "topology/cabling.h"
#include "transport/datagram.h"

typedef enum cluster_service { CLUSTER_DOCTORS = 1, CLUSTER_LAUNCHERS } cluster_service;

#define CLUSTER_REFRESH_EVERY (20 * ARX_MS)
#define CLUSTER_REPEAT_EVERY (250 * ARX_MS) /* messages can be lost, so members repeat their state */

/* In every release, each message and each TCP greeting begins with this. */
typedef struct cluster_sender {
  char version[32], name[64];
} cluster_sender;

enum { CLUSTER_MESSAGE_BYTES = ARX_DATAGRAM_BYTES - sizeof(cluster_sender) };

cluster_sender cluster_this_sender(void);

/* Fails for any other version of arx, and names both boxes and both versions. */
arx_status cluster_check_version(cluster_sender *sender, arx_error *error);

/* Claims a name among this box's processes, until the returned socket is closed. Returns -1 if it is taken.
 */
int cluster_claim(const char *name);

typedef struct cluster_view {
  cluster_service service;
  arx_cabling *cabling;
  uint64_t refreshed_at, new_lane_at;
  bool met_other_version;
  arx_map map;
} cluster_view;

/* Starts the fabric. `view` and `cabling` begin all zero. The process will exit without staying as a relay.
 */
arx_status cluster_join(cluster_view *view, cluster_service service, arx_cabling *cabling, arx_error *error);

/* Reads the map again, and adds it to the cabling. */
void cluster_refresh(cluster_view *view);

/* Whether no lane has come up lately, so that the cabling is probably complete. */
bool cluster_is_settled(const cluster_view *view);

/* Whether the map's node runs this command, can be reached, and is not about to exit. */
bool cluster_is_member(const cluster_view *view, int node);

void cluster_send(const cluster_view *view, uint64_t to, const void *message, size_t bytes);

/* Takes the next message of exactly `bytes`, and returns its sender's node in the map; or ARX_NO_NODE.
 * Messages of another version are dropped, and the first of them emits ARX_EVENT_PEER_HAS_OTHER_RELEASE. */
int cluster_receive(cluster_view *view, void *message, size_t bytes);

#endif
