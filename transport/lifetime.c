/* Starts the fabric, and ends it when the process exits. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/advice.h"
#include "transport/discovery.h"
#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/link_verbs.h"
#include "transport/progress.h"

#define HAND_OVER \
  ARX_SECOND /* the most that an exit waits for farewells, or that a failed one waits at all */

static arx_fabric fabric; /* all zero, so that it takes no room in the library */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner; /* set once the fabric runs; a forked child has the state but not the thread */

static void make_lock(void) { pthread_mutex_init(&fabric.lock, NULL); }

arx_fabric *arx_the_fabric(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_lock);
  return &fabric;
}

arx_status arx_fabric_running(const arx_fabric *f, arx_error *error) {
  if (!owner) return arx_fail(error, ARX_ERROR_USAGE, "the fabric has not been started");
  if (owner != getpid())
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "this process was forked from one that uses arx; start workers with spawn, or fork earlier");
  return f && f->exiting ? arx_fail(error, ARX_ERROR_ABORTED, "the process is exiting") : ARX_OK;
}

static uint64_t number(arx_setting id) {
  long value = 0;
  arx_error checked_before;
  arx_setting_number(id, &value, &checked_before);
  return value < 0 ? 0 : (uint64_t)value;
}

static arx_status read_config(arx_config *config, arx_error *error) {
  if (arx_settings_check(error) || arx_port_settings_read(&config->ports, error)) return error->status;
  config->timeout = number(ARX_SET_TIMEOUT_S) * ARX_SECOND;
  config->accept_timeout = number(ARX_SET_ACCEPT_TIMEOUT_S) * ARX_SECOND;
  config->lane_timeout = number(ARX_SET_LANE_TIMEOUT_MS) * ARX_MS;
  config->linger = number(ARX_SET_LINGER_S) * ARX_SECOND;
  config->spin = number(ARX_SET_IDLE_SPIN_MS) * ARX_MS;
  config->nap = number(ARX_SET_IDLE_NAP_US) * ARX_US;
  config->udp_port = (uint16_t)number(ARX_SET_PORT);
  config->traffic_class = (uint8_t)number(ARX_SET_NCCL_IB_TC);
  config->service_level = (uint8_t)number(ARX_SET_NCCL_IB_SL);
  return arx_setting_number(ARX_SET_NCCL_IB_GID_INDEX, &config->gid_index, error);
}

/* A box is one network namespace of one running kernel. */
static uint64_t this_box(void) {
  struct {
    char boot[40], host[64];
    uint64_t network;
  } box = {0};
  struct stat status;
  int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
  if (fd < 0 || read(fd, box.boot, sizeof box.boot) <= 0) gethostname(box.host, sizeof box.host);
  if (fd >= 0) close(fd);
  if (!stat("/proc/thread-self/ns/net", &status)) box.network = status.st_ino;
  return arx_hash(&box, sizeof box);
}

static arx_status name_self(arx_fabric *f, arx_error *error) {
  char job[ARX_SETTING_BYTES];
  arx_setting_text(ARX_SET_JOB, job);
  f->self = (arx_identity){ARX_MAGIC, ARX_WIRE_VERSION, arx_hash(job, strlen(job)), .box = this_box()};
  snprintf(f->self.name, sizeof f->self.name, "%.*s", (int)sizeof f->self.name - 1, arx_box_name());
  if (!arx_random(&f->self.node, sizeof f->self.node))
    return arx_fail(error, ARX_ERROR_SYSTEM, "getrandom failed: %m");
  f->self.node |= 1; /* 0 is nobody */
  f->map.count = 1;
  f->map.nodes[0].id = f->self.node;
  return ARX_OK;
}

/* A receiver's farewell may be all that tells the sender of a delivery, so it is worth waiting for a route.
 */
static bool farewells_are_owed(arx_fabric *f) {
  ARX_EACH_FLOW (f, flow) {
    bool confirms = !flow->sends && arx_flow_completed(flow);
    if (flow->owes_farewell && (confirms || arx_route_to(f, flow->peer)->path_count)) return true;
  }
  return false;
}

/* Others move their flows away as soon as they hear that this node is leaving. It stays only for those
 * that have no other way, and as long as they use it. */
static void hand_over(arx_fabric *f, bool failed) {
  bool told = false;
  for (uint64_t began = f->now;;) {
    uint64_t last_use = f->relayed_at > began ? f->relayed_at : began;
    bool brief = f->now < began + HAND_OVER, needed = f->self_changed || arx_relay_needed(&f->map);
    bool lingers = !failed && f->now < last_use + f->config.linger;
    if (brief ? !needed && !farewells_are_owed(f) : !needed || !lingers) return;
    if (!brief && !told) {
      arx_log(ARX_LOG_NOTICE,
              "staying on as other ranks' relay, until they end or are idle for %llu s (ARX_LINGER_S)",
              (unsigned long long)(f->config.linger / ARX_SECOND));
      told = true;
    }
    arx_unlock(f);
    arx_sleep(brief ? ARX_MS : 20 * ARX_MS);
    arx_lock(f);
  }
}

/* Other threads may still call in, so flows fail but are not freed. */
static void at_exit(int status, void *argument) {
  arx_fabric *f = argument;
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += 2; /* exit may have been called by a signal handler, on a thread that holds the lock */
  if (owner != getpid() || pthread_mutex_timedlock(&f->lock, &limit)) return;
  f->now = arx_now();
  f->exiting = true;
  ARX_EACH_FLOW (f, flow) {
    if (!arx_flow_failed(flow)) flow->lost = true;
    arx_flow_fail(flow, ARX_ERROR_ABORTED, "the process is exiting");
  }
  arx_gossip_self_changed(f);
  hand_over(f, status != 0);
  arx_unlock(f);
  arx_thread_stop(f);
  arx_lock(f);
  arx_discovery_stop(f);
  ARX_EACH_LANE (f, lane) arx_lane_fail(lane, ARX_LOSS_MEANT, "this process is exiting");
  arx_lanes_reap(f);
  arx_verbs_destroy_husks(f, UINT64_MAX);
  arx_unlock(f);
}

static arx_status start(arx_fabric *f, const arx_ports *ports, arx_error *error) {
  f->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
  f->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  f->ticked_at = f->now;
  if (f->epoll_fd < 0 || f->wake_fd < 0 ||
      !arx_watch(f, EPOLL_CTL_ADD, f->wake_fd, EPOLLIN, ARX_ON_WAKE, 0)) {
    arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a descriptor: %m; raise `ulimit -n`");
  } else if (!name_self(f, error) && !arx_discovery_start(f, error)) {
    arx_discovery_update(f, ports);
    if (!arx_thread_start(f, error)) return ARX_OK;
    arx_discovery_stop(f);
  }
  if (f->epoll_fd >= 0) close(f->epoll_fd);
  if (f->wake_fd >= 0) close(f->wake_fd);
  return error->status;
}

static arx_status start_first(arx_fabric *f, arx_ports *ports, arx_error *error) {
  if (read_config(&f->config, error) || arx_ports_scan_with(&f->config.ports, ARX_LINK_BEST, ports, error))
    return error->status;
  arx_lock(f);
  arx_status status = start(f, ports, error);
  arx_unlock(f);
  if (status) return status;
  owner = getpid();
  on_exit(at_exit, f); /* it runs before any library's destructors, and the library is never unloaded */
  arx_ports_warn(&f->config.ports, ports);
  arx_advise_on_time_limits(&f->config);
  if (!ports->rdma)
    arx_log(ARX_LOG_WARN, "using TCP, which is much slower than RDMA, because %s", ports->why_tcp);
  return ARX_OK;
}

static arx_status start_again(arx_fabric *f, arx_ports *ports, arx_error *error) {
  if (arx_fabric_running(NULL, error)) return error->status;
  arx_error device_is_gone;
  arx_lock(f);
  arx_link_choice link = arx_discovery_link(f);
  arx_unlock(f);
  arx_ports_scan_with(&f->config.ports, link, ports, &device_is_gone);
  arx_lock(f);
  arx_status status = arx_fabric_running(f, error);
  if (!status) arx_discovery_update(f, ports);
  arx_unlock(f);
  return status;
}

arx_status arx_fabric_start(arx_error *error) {
  arx_ports ports;
  pthread_mutex_lock(&start_lock);
  arx_status status = (owner ? start_again : start_first)(arx_the_fabric(), &ports, error);
  pthread_mutex_unlock(&start_lock);
  return status;
}

void arx_fabric_wake(void) {
  if (atomic_load_explicit(&fabric.thread_state, memory_order_relaxed) != ARX_SPINNING)
    arx_keep_hot(&fabric, arx_now());
}

void arx_progress(void) {
  unsigned polls = atomic_load_explicit(&fabric.caller_polls, memory_order_relaxed);
  atomic_store_explicit(&fabric.caller_polls, polls + 1,
                        memory_order_relaxed); /* only that it changes matters */
  if (owner) arx_try_work(&fabric, arx_now());
}
