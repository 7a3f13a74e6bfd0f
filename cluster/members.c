#include "cluster/cluster.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "cluster/events.def"

#define SETTLED_AFTER (400 * ARX_MS)

typedef struct datagram {
  cluster_sender sender;
  char message[CLUSTER_MESSAGE_BYTES];
} datagram;

cluster_sender cluster_this_sender(void) {
  cluster_sender self = {ARX_VERSION};
  arx_shorten(self.name, sizeof self.name, arx_box_name());
  arx_clean_name(self.name, sizeof self.name);
  return self;
}

arx_status cluster_check_version(cluster_sender *sender, arx_error *error) {
  arx_clean_name(sender->version, sizeof sender->version);
  arx_clean_name(sender->name, sizeof sender->name);
  if (!strcmp(sender->version, ARX_VERSION)) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "%s runs arx %s and %s runs arx %s; install the same version on every box",
                  cluster_this_sender().name, ARX_VERSION, sender->name, sender->version);
}

int cluster_claim(const char *name) {
  struct sockaddr_un address = {AF_UNIX}; /* an abstract address, private to the network namespace */
  arx_append(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof address)) cluster_close(&fd);
  return fd;
}

arx_status cluster_join(cluster_view *view, cluster_service service, arx_cabling *cabling, arx_error *error) {
  view->service = service;
  view->cabling = cabling;
  view->new_lane_at = arx_now();
  setenv(arx_setting_describe(ARX_SET_LINGER_S)->name, "0", 1);
  setenv(arx_setting_describe(ARX_SET_LAN_FAILOVER)->name, "0", 1); /* these commands are about the cables */
  return arx_fabric_start(error) || arx_service_open(service, error) ? error->status : ARX_OK;
}

/* Hides the lanes that are no part of the cabling. One kind is a running job's LAN lanes. And any process
 * that uses TCP may have lanes over the LAN to another cluster's boxes, so a launcher on RDMA hides TCP
 * lanes. It keeps those between two launchers, since there the user has chosen TCP for this job. */
static void hide_foreign_lanes(arx_map *map, bool is_launcher_on_rdma) {
  for (int node = 0; node < map->count; node++)
    for (int e = 0; e < map->nodes[node].edge_count; e++) {
      const int far = (int)map->far_end[node][e], kind = map->nodes[node].edges[e].kind;
      if (kind == ARX_LANE_LAN ||
          (is_launcher_on_rdma && far != ARX_NO_NODE && kind == ARX_LANE_TCP &&
           !(map->nodes[node].flags & map->nodes[far].flags & ARX_NODE_SERVES(CLUSTER_LAUNCHERS))))
        map->far_end[node][e] = ARX_NO_NODE;
    }
}

void cluster_refresh(cluster_view *view) {
  const int lanes = view->cabling->lane_count;
  arx_fabric_map(&view->map);
  hide_foreign_lanes(&view->map,
                     view->service == CLUSTER_LAUNCHERS && view->map.nodes[0].flags & ARX_NODE_RDMA);
  arx_cabling_update(view->cabling, &view->map);
  view->refreshed_at = arx_now();
  if (view->cabling->lane_count > lanes) view->new_lane_at = view->refreshed_at;
}

bool cluster_is_settled(const cluster_view *view) {
  return view->cabling->box_count && arx_now() >= view->new_lane_at + SETTLED_AFTER;
}

bool cluster_is_member(const cluster_view *view, int node) {
  const uint32_t serves = ARX_NODE_SERVES(view->service);
  return node != ARX_NO_NODE && (view->map.nodes[node].flags & (serves | ARX_NODE_LEAVING)) == serves &&
         arx_node_in_reach(&view->map, node);
}

void cluster_send(const cluster_view *view, uint64_t to, const void *message, size_t bytes) {
  datagram sent = {cluster_this_sender()};
  memcpy(sent.message, message, bytes);
  arx_datagram_send(view->service, to, &sent, sizeof sent.sender + bytes);
}

int cluster_receive(cluster_view *view, void *message, size_t bytes) {
  datagram got;
  arx_error error;
  size_t length;
  for (uint64_t from; arx_datagram_receive(view->service, &from, (char *)&got, &length);) {
    const int node = arx_map_find(&view->map, from);
    if (node <= 0 || length < sizeof got.sender) continue; /* 0 is this process; below 0, not on the map */
    if (cluster_check_version(&got.sender, &error)) {
      if (!view->met_other_version) arx_emit(ARX_EVENT(PEER_HAS_OTHER_RELEASE, .refusal = &error));
      view->met_other_version = true;
    } else if (length == sizeof got.sender + bytes) {
      memcpy(message, got.message, bytes);
      return node;
    }
  }
  return ARX_NO_NODE;
}
