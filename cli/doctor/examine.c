#include "cli/doctor/examine.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/notices.h"
#include "cli/doctor/survey.h"
#include "topology/verbs.h"

/* With the default wait of 5 s, and a second for the fabric to stop, all is over within 10 s. */
#define AFTER_THE_WAIT (3500 * ARX_MS)
enum { TRIAL_BYTES = 128 << 20 }; /* about what NCCL pins for two channels on a ring of four */

static void list_ports(doctor_report *report) {
  arx_port_settings settings;
  arx_error reported_by_the_fabric;
  arx_ports_list_rdma(&report->devices);
  if (arx_port_settings_read(&settings, &reported_by_the_fabric)) return;
  arx_ports_scan_with(&settings, ARX_LINK_BEST, &report->ports, &reported_by_the_fabric);
  if (report->ports.rdma) report->devices = report->ports;
}

/* The limit alone does not tell: CAP_IPC_LOCK lifts it, and a kernel can refuse well below it. */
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

static doctor_card card_of(const doctor_report *report) {
  const arx_ports *devices = &report->devices;
  const doctor_configuration *current = &report->forecast.all[0];
  doctor_card card = {report->libraries.nccl_version, current->direct.transport,
                      devices->count ? devices->ports[devices->count - 1].root + 1 : 0};
  for (size_t i = 0; i < devices->count; i++) {
    if (!arx_port_usable(&devices->ports[i]) || devices->ports[i].megabits <= card.megabits) continue;
    card.megabits = devices->ports[i].megabits;
    card.versions = report->adapters[i].versions;
  }
  if (current->bootstrap[0] && !current->bootstrap_fails) card.bootstrap = doctor_bootstrap_listen();
  return card;
}

/* Half as long again as a lane may be silent, so that a dead lane is lost before its test is. */
static uint64_t lane_test_limit(void) {
  long milliseconds = 0;
  arx_error reported_by_the_fabric;
  arx_setting_number(ARX_SET_LANE_TIMEOUT_MS, &milliseconds, &reported_by_the_fabric);
  return (uint64_t)milliseconds * ARX_MS * 3 / 2;
}

void doctor_examine(doctor_report *report) {
  const doctor_options *options = &report->options;
  uint64_t wait_until = arx_now() + (uint64_t)(options->wait_s * ARX_SECOND);
  doctor_settings_load(&report->settings);
  doctor_gpu_query gpu = doctor_gpu_ask();
  doctor_notices_listen();
  doctor_libraries_find(&report->libraries);
  list_ports(report);
  doctor_adapters_read(&report->devices, report->adapters);
  doctor_predict(&report->libraries, &report->devices, &report->forecast);
  report->pinning = arx_pinning_read("/proc/meminfo");
  try_pinning(&report->ports, &report->pinning_error);

  doctor_survey_plan plan = {.wait_until = wait_until,
                             .deadline = wait_until + AFTER_THE_WAIT,
                             .test_limit = lane_test_limit(),
                             .boxes = options->boxes,
                             .measures = options->measures,
                             .least_gbps = (float)options->least_gbps,
                             .card = card_of(report),
                             .ports = &report->ports,
                             .adapters = report->adapters};
  doctor_read_tuner(plan.tuner, &report->table_error);
  arx_error error;
  if (doctor_survey(&plan, &report->cabling, &error)) report->fabric_error = error;
  doctor_adapters_read_again(&report->devices, report->adapters);

  doctor_box *self = &report->cabling.boxes[0];
  if (!report->cabling.box_count) {
    report->cabling.box_count = 1;
    arx_append(self->name, sizeof self->name, "%s", arx_box_name());
  }
  self->runs = DOCTOR_RUNS_DOCTOR;
  self->card = plan.card;
  self->has_card = true;
  memcpy(self->tuner, plan.tuner, sizeof self->tuner);
  report->gpu = doctor_gpu_answer(gpu, plan.deadline);
}
