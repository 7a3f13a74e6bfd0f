/* Gathers the facts. The variables named `ignored` receive errors about invalid settings. The fabric reports
 * the same errors when it starts. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/doctor/doctor.h"
#include "cli/environment.h"
#include "topology/events.def"
#include "topology/verbs.h"
#include "transport/common/events.def"
#include "tuner_plugin/policy.h"

/* The time for the lane tests after --wait has passed. With the default wait of 5 s, and 1 s for the fabric
 * to stop, the doctor ends within 10 s. */
#define AFTER_THE_WAIT (3500 * ARX_MS)
enum { TRIAL_BYTES = 128 << 20 }; /* about what NCCL pins for two channels on a ring of four */

/* Guards events_go_to, since the fabric's thread emits events too, and may outlast doctor_examine. */
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static doctor_facts *events_go_to;

static bool is_about_nccl_setting(const arx_event *event) {
  return arx_event_is(event, ARX_EVENT_NCCL_SETTING_REFUSED) ||
         arx_event_is(event, ARX_EVENT_ODD_NCCL_VALUE) || arx_event_is(event, ARX_EVENT_NCCL_VALUE_CUT) ||
         arx_event_is(event, ARX_EVENT_NCCL_TIME_LIMIT) || arx_event_is(event, ARX_EVENT_NO_SUCH_ADDRESS);
}

/* Saves the events from which findings are made. Warnings need no saving, since arx_warning returns them
 * later. Warnings and notices are not logged, since the report shows the findings instead. */
static void record_event(const arx_event *event) {
  if (event->level != ARX_LOG_WARN && event->level != ARX_LOG_NOTICE)
    arx_log(event->level, "%s", event->text);
  pthread_mutex_lock(&events_lock);
  if (events_go_to && is_about_nccl_setting(event))
    arx_json_add_once(events_go_to->nccl_notices, event->text);
  if (events_go_to && arx_event_is(event, ARX_EVENT_DIAL_FAILED)) {
    const size_t device_length = strcspn(event->text, " "); /* the text begins with this box's device */
    if (!json_object_getn(events_go_to->dial_failures, event->text, device_length))
      json_object_setn_new(events_go_to->dial_failures, event->text, device_length,
                           arx_json_text(event->text));
  }
  pthread_mutex_unlock(&events_lock);
}

static void record_events_in(doctor_facts *facts) {
  pthread_mutex_lock(&events_lock);
  events_go_to = facts;
  pthread_mutex_unlock(&events_lock);
}

static void list_ports(doctor_facts *facts) {
  arx_port_settings settings;
  arx_error ignored;
  arx_ports_list_rdma(&facts->rdma_ports);
  if (arx_port_settings_read(&settings, &ignored)) return;
  arx_ports_scan_with(&settings, ARX_LINK_BEST, &facts->ports, &ignored);
  if (facts->ports.rdma) facts->rdma_ports = facts->ports;
}

/* Tests pinning by registering memory. The memlock limit alone does not say whether that works: CAP_IPC_LOCK
 * lifts the limit, and a kernel can refuse well below it. */
static void try_pinning(const arx_ports *ports, arx_error *error) {
  const arx_port *port = ports->ports, *end = port + ports->count;
  while (port < end && !arx_port_usable(port)) port++;
  if (!ports->rdma || port == end) return;
  const arx_verbs *verbs = arx_verbs_load();
  void *memory = mmap(NULL, TRIAL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_context *device = arx_verbs_hold(port->device);
  struct ibv_pd *domain = memory == MAP_FAILED || !device ? NULL : verbs->alloc_pd(device);
  struct ibv_mr *region = domain ? verbs->reg_mr(domain, memory, TRIAL_BYTES, IBV_ACCESS_LOCAL_WRITE) : NULL;
  if (region)
    verbs->dereg_mr(region);
  else
    arx_pinning_failed(errno, TRIAL_BYTES, port->device, error);
  if (domain) verbs->dealloc_pd(domain);
  arx_verbs_release(device);
  if (memory != MAP_FAILED) munmap(memory, TRIAL_BYTES);
}

/* Describes the tuner's policy in info->tuner, which stays empty if a setting is invalid. */
static void describe_tuner(doctor_box_info *info, arx_error *table_error) {
  static_assert(sizeof info->tuner >= ARX_POLICY_BYTES, "a policy's description must fit");
  static arx_policy policy;
  char other[ARX_SETTING_BYTES];
  arx_error ignored;
  if (arx_names_other_tuner(other)) {
    ARX_APPEND(info->tuner, "not arx's, but %s", basename(other));
    ARX_CLEAN(info->tuner);
  } else if (!arx_policy_read_settings(&policy, &ignored)) {
    arx_policy_read(&policy, table_error);
    if (table_error->status) policy.table.count = 0;
    arx_policy_text(&policy, info->tuner);
    if (table_error->status) ARX_APPEND(info->tuner, ", a table that cannot be read");
  }
}

/* Listens where NCCL's bootstrap would, until the process ends. The kernel completes the connections, so they
 * succeed even while the doctor is busy. */
static void listen_like_nccl(doctor_bootstrap *own) {
  arx_endpoint at;
  if (!doctor_stock_address(own->interface, &at)) return;
  arx_address_from(&at.any, NULL, &own->address);
  if (at.any.sa_family == AF_INET6) own->scope = at.v6.sin6_scope_id;
  if (cluster_listen(&at) < 0)
    own->error = (uint16_t)errno;
  else
    own->port = ntohs(at.v4.sin_port); /* an IPv6 address has its port in the same place */
}

/* A test may take 1.5 x ARX_LANE_TIMEOUT_MS, so the fabric reports a dead lane before the test times out. */
static uint64_t lane_test_timeout(void) {
  long milliseconds = 0;
  arx_error ignored;
  arx_setting_number(ARX_SET_LANE_TIMEOUT_MS, &milliseconds, &ignored);
  return (uint64_t)milliseconds * ARX_MS * 3 / 2;
}

void doctor_examine(doctor_facts *facts) {
  doctor_box_info *info = &facts->peers[THIS_BOX].info;
  facts->peers[THIS_BOX].has_info = true;
  facts->wait_until = arx_now() + (uint64_t)(facts->options.wait_s * ARX_SECOND);
  facts->deadline = facts->wait_until + AFTER_THE_WAIT;
  facts->settings = doctor_load_settings();
  facts->nccl_notices = json_array();
  facts->dial_failures = json_object();
  doctor_gpu_query gpu = doctor_gpu_ask();
  record_events_in(facts);
  arx_event_set_handler(record_event);
  doctor_find_libraries(facts);
  list_ports(facts);
  doctor_read_adapters(facts);
  doctor_read_counters(facts, "before");
  doctor_predict(facts);
  facts->pinning = arx_pinning_read("/proc/meminfo");
  try_pinning(&facts->ports, &facts->pinning_error);
  describe_tuner(info, &facts->table_error);
  if (!facts->bootstrap_fails && !getenv("NCCL_COMM_ID")) listen_like_nccl(&info->bootstrap);

  arx_error error;
  if (doctor_survey(facts, lane_test_timeout(), &error)) facts->fabric_error = error;
  record_events_in(NULL);
  doctor_read_counters(facts, "after");
  if (!facts->cabling.box_count) { /* the fabric did not start */
    facts->cabling.box_count = 1;
    ARX_APPEND(facts->cabling.boxes[THIS_BOX].name, "%s", arx_box_name());
  }
  facts->cabling.boxes[THIS_BOX].flags |= ARX_NODE_SERVES(CLUSTER_DOCTORS);
  facts->gpu = doctor_gpu_answer(gpu, facts->deadline);
}
