#include "tests/rig/wire/devices.h"

#include <ifaddrs.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/rig/wire/faults.h"
#include "tests/rig/wire/queues.h"

#undef ibv_query_port

enum { ROCE_HEADER_BYTES = 96 };

static pthread_mutex_t scan_lock = PTHREAD_MUTEX_INITIALIZER;
static device devices[PORTS];
static _Atomic int device_count;
static int this_box = -1, query_socket = -1;

static void read_link(device *d) {
  struct ifreq request = {0};
  memcpy(request.ifr_name, d->interface, IF_NAMESIZE);
  bool up = !ioctl(query_socket, SIOCGIFFLAGS, &request) && request.ifr_flags & IFF_RUNNING;
  int mtu = IBV_MTU_4096, netdev_mtu = ioctl(query_socket, SIOCGIFMTU, &request) ? 0 : request.ifr_mtu;
  while (mtu > IBV_MTU_256 && (128 << mtu) + ROCE_HEADER_BYTES > netdev_mtu) mtu--;
  port *p = port_of(d);
  if (p->up != up) p->up = up;
  if (p->mtu != mtu) p->mtu = mtu;
}

void device_check(device *d, uint64_t now) {
  if (now < d->checked_at + 20 * ARX_MS) return;
  d->checked_at = now;
  read_link(d);
}

device *device_at(int index) { return index < device_count ? &devices[index] : NULL; }

device *device_named(const char *name) {
  for (int i = 0; i < device_count; i++)
    if (!strcmp(devices[i].ibv.name, name)) return &devices[i];
  return NULL;
}

/* enP2p1s0f1np1 is roceP2p1s0f1, on root 1. Any other name, such as eth7, gives rdma_eth7, on root 0. */
static void add_device(const char *interface, const struct sockaddr_ll *link) {
  device d = {.ibv.node_type = IBV_NODE_CA, .box = this_box};
  const char *suffix = strrchr(interface, 'n');
  bool cabled = link->sll_addr[0] == 0x02 && link->sll_addr[1] == 0x77;
  if (!strncmp(interface, "en", 2) && suffix > interface + 2 && suffix[1] == 'p') {
    snprintf(d.ibv.name, sizeof d.ibv.name, "roce%.*s", (int)(suffix - interface - 2), interface + 2);
    d.root = interface[2] == 'P';
  } else if (cabled) {
    snprintf(d.ibv.name, sizeof d.ibv.name, "rdma_%s", interface);
  } else {
    return;
  }
  if (device_named(d.ibv.name) || (d.port = shared_port(this_box, link->sll_ifindex)) < 0) return;
  snprintf(d.interface, sizeof d.interface, "%s", interface);
  memcpy(d.mac, link->sll_addr, sizeof d.mac);
  port_of(&d)->segment = cabled ? d.mac[2] << 8 | d.mac[3] : 0;
  read_link(&d);
  devices[device_count] = d;
  device_count++;
}

static bool add_devices(void) {
  struct ifaddrs *all;
  if (this_box < 0 || getifaddrs(&all)) return false;
  for (struct ifaddrs *i = all; i; i = i->ifa_next)
    if (i->ifa_addr && i->ifa_addr->sa_family == AF_PACKET)
      add_device(i->ifa_name, (struct sockaddr_ll *)i->ifa_addr);
  freeifaddrs(all);
  return true;
}

static void attach(void) {
  this_box = shared_attach();
  query_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const char *faults = getenv("WIRE_FAULTS");
  if (add_devices() && faults && !faults_apply(faults)) this_box = -1;
}

int devices_scan(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  pthread_mutex_lock(&scan_lock);
  int count = add_devices() ? device_count : -1;
  pthread_mutex_unlock(&scan_lock);
  return count;
}

struct ibv_device **ibv_get_device_list(int *count) {
  int found = devices_scan();
  if (found < 0) return refuse(ENOSYS);
  struct ibv_device **list = calloc(found + 1, sizeof *list);
  for (int i = 0; list && i < found; i++) list[i] = &devices[i].ibv;
  if (count) *count = found;
  return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *ibv) { return ibv->name; }

__be64 ibv_get_device_guid(struct ibv_device *ibv) {
  __be64 guid = 0;
  memcpy(&guid, ((device *)ibv)->mac, sizeof((device *)ibv)->mac);
  return guid;
}

struct ibv_context *ibv_open_device(struct ibv_device *ibv) {
  struct ibv_context *context = calloc(1, sizeof *context);
  if (!context) return NULL;
  context->device = ibv;
  context->async_fd = eventfd(0, EFD_CLOEXEC);
  context->ops.post_send = queue_post_send;
  context->ops.post_recv = queue_post_recv;
  context->ops.poll_cq = queue_poll;
  return context;
}

int ibv_close_device(struct ibv_context *context) {
  close(context->async_fd);
  free(context);
  return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
  __be64 guid = ibv_get_device_guid(context->device);
  *attr = (struct ibv_device_attr){.node_guid = guid,
                                   .sys_image_guid = guid,
                                   .max_mr_size = UINT64_MAX,
                                   .max_qp = QPS,
                                   .max_qp_wr = DEPTH,
                                   .max_sge = SGES,
                                   .max_cq = QPS,
                                   .max_cqe = DEPTH,
                                   .max_mr = REGIONS,
                                   .max_qp_rd_atom = 16,
                                   .max_qp_init_rd_atom = 16,
                                   .max_pkeys = 1,
                                   .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *out) {
  enum { FOUR_LANES = 2, OF_50_GBPS = 64, DISABLED = 3, LINK_UP = 5 };
  if (number != 1) return fail(EINVAL);
  device *d = device_of(context);
  read_link(d);
  bool up = port_of(d)->up;
  struct ibv_port_attr attr = {.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                               .max_mtu = IBV_MTU_4096,
                               .active_mtu = port_of(d)->mtu,
                               .gid_tbl_len = GIDS,
                               .max_msg_sz = 1 << 30,
                               .pkey_tbl_len = 1,
                               .active_width = FOUR_LANES,
                               .active_speed = OF_50_GBPS,
                               .phys_state = up ? LINK_UP : DISABLED,
                               .link_layer = IBV_LINK_LAYER_ETHERNET};
  memcpy(out, &attr, offsetof(struct ibv_port_attr, flags));
  return 0;
}

/* RoCE has one partition, the default. */
int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *key) {
  (void)context;
  if (number != 1 || index != 0) {
    errno = EINVAL;
    return -1;
  }
  *key = 0xffff;
  return 0;
}
