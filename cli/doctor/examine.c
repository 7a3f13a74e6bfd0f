/* Gathers the facts. Errors named `ignored` are in the settings: the fabric reports them when it starts. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "cli/doctor/facts.h"
#include "cli/doctor/survey.h"
#include "topology/events.def"
#include "topology/verbs.h"
#include "transport/common/events.def"

/* With the default wait of 5 s, and a second for the fabric to stop, all is over within 10 s. */
#define AFTER_THE_WAIT (3500 * ARX_MS)
enum { TRIAL_BYTES = 128 << 20 }; /* about what NCCL pins for two channels on a ring of four */

/* The fabric's thread emits events too, and may outlast doctor_examine. */
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static doctor_facts *events_go_to;

static bool is_about_nccl_setting(const arx_event *event) {
  return arx_event_is(event, ARX_EVENT_NCCL_SETTING_REFUSED) ||
         arx_event_is(event, ARX_EVENT_ODD_NCCL_VALUE) || arx_event_is(event, ARX_EVENT_NCCL_VALUE_CUT) ||
         arx_event_is(event, ARX_EVENT_NCCL_TIME_LIMIT) || arx_event_is(event, ARX_EVENT_NO_SUCH_ADDRESS);
}

/* Warnings and notices become findings, so only the other events are logged. */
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
  arx_ports_list_rdma(&facts->devices);
  if (arx_port_settings_read(&settings, &ignored)) return;
  arx_ports_scan_with(&settings, ARX_LINK_BEST, &facts->ports, &ignored);
  if (facts->ports.rdma) facts->devices = facts->ports;
}

/* Registers memory for real, since the memlock limit alone does not tell: CAP_IPC_LOCK lifts it, and a kernel
 * can refuse well below it. */
static void try_pinning(const arx_ports *ports, arx_error *error) {
  const arx_port *port = ports->ports, *end = port + ports->count;
  while (port < end && !arx_port_usable(port)) port++;
  if (!ports->rdma || port == end) return;
  const arx_verbs *verbs = arx_verbs_load();
  void *memory = mmap(NULL, TRIAL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_pd *domain = memory == MAP_FAILED ? NULL : verbs->alloc_pd(arx_verbs_context(port->device));
  struct ibv_mr *region = domain ? verbs->reg_mr(domain, memory, TRIAL_BYTES, IBV_ACCESS_LOCAL_WRITE) : NULL;
  if (region)
    verbs->dereg_mr(region);
  else
    arx_pinning_failed(errno, TRIAL_BYTES, port->device, error);
  if (domain) verbs->dealloc_pd(domain);
  if (memory != MAP_FAILED) munmap(memory, TRIAL_BYTES);
}

static doctor_box_info info_of(const doctor_facts *facts) {
  const arx_ports *devices = &facts->devices;
  const doctor_configuration *current = &facts->forecast.all[0];
  doctor_box_info info = {facts->libraries.nccl_version, current->as_is.transport,
                          devices->count ? devices->ports[devices->count - 1].root + 1 : 0};
  for (size_t i = 0; i < devices->count; i++) {
    if (!arx_port_usable(&devices->ports[i]) || devices->ports[i].megabits <= info.megabits) continue;
    info.megabits = devices->ports[i].megabits;
    info.versions = facts->adapters[i].versions;
  }
  if (current->bootstrap[0] && !current->bootstrap_fails) info.bootstrap = doctor_bootstrap_listen();
  return info;
}

/* 1.5 lane timeouts, so that a dead lane is reported as lost before its test times out. */
static uint64_t lane_test_limit(void) {
  long milliseconds = 0;
  arx_error ignored;
  arx_setting_number(ARX_SET_LANE_TIMEOUT_MS, &milliseconds, &ignored);
  return (uint64_t)milliseconds * ARX_MS * 3 / 2;
}

void doctor_examine(doctor_facts *facts) {
  const doctor_options *options = &facts->options;
  uint64_t wait_until = arx_now() + (uint64_t)(options->wait_s * ARX_SECOND);
  facts->settings = doctor_load_settings();
  facts->nccl_notices = json_array();
  facts->dial_failures = json_object();
  doctor_gpu_query gpu = doctor_gpu_ask();
  record_events_in(facts);
  arx_event_set_handler(record_event);
  doctor_libraries_find(&facts->libraries);
  list_ports(facts);
  doctor_adapters_read(&facts->devices, facts->adapters);
  doctor_predict(&facts->libraries, &facts->devices, &facts->forecast);
  facts->pinning = arx_pinning_read("/proc/meminfo");
  try_pinning(&facts->ports, &facts->pinning_error);

  doctor_survey_plan plan = {.wait_until = wait_until,
                             .deadline = wait_until + AFTER_THE_WAIT,
                             .test_limit = lane_test_limit(),
                             .boxes = options->boxes,
                             .measures = options->measures,
                             .least_gbps = (float)options->least_gbps,
                             .info = info_of(facts),
                             .ports = &facts->ports,
                             .adapters = facts->adapters};
  doctor_read_tuner(plan.tuner, &facts->table_error);
  arx_error error;
  if (doctor_survey(&plan, &facts->cabling, facts->peers, &error)) facts->fabric_error = error;
  record_events_in(NULL);
  doctor_adapters_read_again(&facts->devices, facts->adapters);

  arx_box *self = &facts->cabling.boxes[0];
  if (!facts->cabling.box_count) {
    facts->cabling.box_count = 1;
    arx_append(self->name, sizeof self->name, "%s", arx_box_name());
  }
  self->flags |= ARX_NODE_SERVES(CLUSTER_DOCTORS);
  facts->peers[0] = (doctor_peer){true, plan.info};
  memcpy(facts->peers[0].tuner, plan.tuner, sizeof plan.tuner);
  facts->gpu = doctor_gpu_answer(gpu, plan.deadline);
}
