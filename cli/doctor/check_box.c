/* Findings about this box: its software, its limits and its settings. */
#include <stdlib.h>
#include <string.h>

#include "base/event.h"
#include "cli/doctor/findings.h"

enum { OLDEST_NCCL = 22200 };

static void check_software(doctor_report *report) {
  const doctor_libraries *libraries = &report->libraries;
  doctor_finding *f;
  if (!report->gpu.count) {
    f = doctor_find(report, DOCTOR_DEGRADED, "no-gpu", "no GPU answers, so this box can only relay: %s",
                    report->gpu.why_none);
    DOCTOR_FIX(f, "check nvidia-smi and CUDA_VISIBLE_DEVICES; a container needs --gpus all");
  }
  if (!libraries->nccl_version) {
    f = doctor_find(report, arx_setting_is_set(ARX_SET_NCCL_LIBRARY) ? DOCTOR_DEGRADED : DOCTOR_NOTE,
                    "no-nccl", "NCCL was not found: %s", libraries->why_no_nccl);
    DOCTOR_FIX(f, "set ARX_NCCL_LIBRARY to the job's libnccl.so.2, or run the doctor where the job runs");
  } else if (libraries->nccl_version < OLDEST_NCCL) {
    f = doctor_find(report, DOCTOR_DEGRADED, "old-nccl", "NCCL %s is older than arx supports",
                    arx_nccl_version_show(libraries->nccl_version).text);
    DOCTOR_FIX(f, "install NCCL %s or later", arx_nccl_version_show(OLDEST_NCCL).text);
  }
  nccl_fault fault;
  if (arx_nccl_can_deadlock(libraries->nccl_version, &fault))
    DOCTOR_FIX(doctor_find(report, DOCTOR_DEGRADED, "nccl-deadlock", "%s", fault.problem), "%s", fault.fix);
  if (!libraries->own.name[0]) {
    f = doctor_find(report, DOCTOR_UNUSABLE, "plugin-not-installed", "arx's net plugin does not load: %s",
                    libraries->own.why_not);
    DOCTOR_FIX(f, "install arx again");
  }
}

static void check_pinning(doctor_report *report) {
  const arx_pinning *limits = &report->pinning;
  char cause[ARX_ERROR_BYTES] = "";
  const char *fix = arx_pinning_cause(limits, cause, sizeof cause);
  if (report->pinning_error.status) {
    doctor_finding *f = doctor_find(report, DOCTOR_UNUSABLE, "cannot-pin", "%s", report->pinning_error.text);
    DOCTOR_FIX(f, "%s", fix ? fix : "free some memory, and look for the driver's reason in dmesg");
  } else if (report->ports.rdma && fix) {
    bool handover = limits->cma_free_kb > limits->cma_total_kb;
    doctor_finding *f = doctor_find(report, handover ? DOCTOR_DEGRADED : DOCTOR_NOTE,
                                    handover ? "kexec-handover" : "memlock", "%s", cause);
    DOCTOR_FIX(f, "%s", fix);
  }
}

static bool mentions_arx(const char *value) { return strcasestr(value, "arx"); }

static const doctor_plugin *first_plugin(const doctor_libraries *libraries, bool arx_only) {
  for (size_t i = 0; i < libraries->plugin_count; i++) {
    const doctor_plugin *plugin = &libraries->plugins[i];
    if (arx_only ? !strcmp(plugin->name, "arx") : plugin->name[0]) return plugin;
  }
  return NULL;
}

static bool gets_ib_but_needs_relay(const doctor_report *report) {
  return report->forecast.all[0].direct.transport == DOCTOR_NCCL_IB && !report->shape.all_neighbours;
}

static doctor_finding *blame(doctor_report *report, const char *code, const char *name, const char *effect) {
  const doctor_outcome *outcome = &report->forecast.all[0].direct;
  bool fails = !outcome->transport && !report->forecast.all[0].bootstrap_fails;
  bool needs_relay = gets_ib_but_needs_relay(report);
  doctor_finding *f =
      doctor_find(report, fails || needs_relay ? DOCTOR_UNUSABLE : DOCTOR_DEGRADED, code, "%s=%s (%s) %s",
                  name, getenv(name), doctor_origin_of(&report->settings, name), effect);
  if (outcome->transport)
    DOCTOR_ALSO(f, ", so a job silently gets %s", doctor_transport_name(outcome->transport));
  if (needs_relay) DOCTOR_ALSO(f, ", which fails between boxes that share no cable");
  if (fails) DOCTOR_ALSO(f, ", and a job gets no transport");
  return f;
}

static void check_plugin_choice(doctor_report *report) {
  const doctor_libraries *libraries = &report->libraries;
  const char *net = getenv("NCCL_NET"), *list = getenv("NCCL_NET_PLUGIN");
  bool insists = net && !strcasecmp(net, "arx");
  const doctor_plugin *arx = first_plugin(libraries, true);
  doctor_finding *f;
  if (net && !insists) {
    f = blame(report, "net-overridden", "NCCL_NET", "keeps NCCL off arx");
    DOCTOR_FIX(f, "set NCCL_NET=arx, or start the job with `arx run`, which replaces it");
  }
  if (arx && (insists || arx == first_plugin(libraries, false))) return;
  if (list && !arx && mentions_arx(list)) {
    f = blame(report, "plugin-not-found", "NCCL_NET_PLUGIN", "does not load");
    for (size_t i = 0; i < libraries->plugin_count; i++)
      if (mentions_arx(libraries->plugins[i].asked)) DOCTOR_ALSO(f, "; %s", libraries->plugins[i].why_not);
  } else if (list) {
    f = blame(report, "plugin-overridden", "NCCL_NET_PLUGIN", "keeps NCCL off arx");
  } else if (insists) {
    f = blame(report, "plugin-unset", "NCCL_NET", "asks for a plugin that NCCL_NET_PLUGIN does not name");
  } else {
    bool needs_relay = gets_ib_but_needs_relay(report);
    f = doctor_find(report, needs_relay ? DOCTOR_UNUSABLE : DOCTOR_NOTE, "plugin-unset",
                    "NCCL_NET_PLUGIN is unset, so only a job under `arx run` uses arx");
    if (needs_relay) DOCTOR_ALSO(f, "; NCCL's own transport fails between boxes that share no cable");
  }
  DOCTOR_FIX(f, "start the job with `arx run`, or set NCCL_NET_PLUGIN=arx and put %s on LD_LIBRARY_PATH",
             libraries->folder);
}

/* Whoever runs a job would see these in its log. The last row is for every other kind. */
static const struct {
  arx_event_kind kind;
  doctor_severity severity;
  const char *code, *fix;
} warnings[] = {
    {ARX_EVENT_UNKNOWN_SETTING, DOCTOR_NOTE, "unknown-setting", "correct its name, or unset it"},
    {ARX_EVENT_GID_OVERRIDDEN, DOCTOR_NOTE, "gid-index", "unset NCCL_IB_GID_INDEX"},
    {ARX_EVENT_SIDES_CONTRADICT, DOCTOR_NOTE, "sides", "unset ARX_RING_PREV_HCAS and ARX_RING_NEXT_HCAS"},
    {ARX_EVENT_PORT_LIMITS_MTU, DOCTOR_DEGRADED, "mtu-mismatch", "set the MTU of both interfaces to 9000"},
    {ARX_EVENT_PATH_LIMITS_MTU, DOCTOR_DEGRADED, "mtu-mismatch", "allow jumbo frames on the switch"},
    {ARX_EVENT_PEER_HAS_OTHER_VERSION, DOCTOR_UNUSABLE, "arx-differs", "install the same arx on every box"},
    {ARX_EVENT_LANE_LOST, DOCTOR_DEGRADED, "lane-lost", "reseat the cable, and run the doctor again"},
    {ARX_EVENT_PEER_USES_TCP, DOCTOR_DEGRADED, "tcp", "run the doctor on that box"},
    {ARX_EVENT_DEVICE_MISSING, DOCTOR_DEGRADED, "fabric-warning", "correct NCCL_IB_HCA, or unset it"},
    {.severity = DOCTOR_DEGRADED,
     "fabric-warning",
     "do as it says, or else check the cable, the firewall, and the addresses and MTUs at both ends"}};

static void repeat_warning(doctor_report *report, const arx_event_text *warning) {
  if (warning->kind == ARX_EVENT_USING_TCP) return; /* another finding says it */
  size_t row = 0;
  while (row + 1 < sizeof warnings / sizeof *warnings && warnings[row].kind != warning->kind) row++;
  doctor_finding *f = doctor_find(report, warnings[row].severity, warnings[row].code, "%s", warning->words);
  DOCTOR_FIX(f, "%s", warnings[row].fix);
}

void doctor_check_box(doctor_report *report) {
  if (report->fabric_error.status) {
    doctor_finding *f = doctor_find(report, DOCTOR_UNUSABLE, "cannot-start", "%s", report->fabric_error.text);
    DOCTOR_FIX(f, "%s, and run the doctor again",
               report->fabric_error.status == ARX_ERROR_USAGE
                   ? "correct that setting, in the environment or in NCCL's configuration file"
                   : "remove that cause");
  } else if (!report->ports.rdma) {
    doctor_finding *f =
        doctor_find(report, DOCTOR_DEGRADED, "tcp",
                    "arx uses TCP, which is much slower than RDMA, because %s", report->ports.why_tcp);
    DOCTOR_FIX(f, "remove that cause: RDMA needs libibverbs, and a device with a cable and an IP address");
  }
  check_pinning(report);
  check_software(report);
  check_plugin_choice(report);
  for (size_t i = 0; arx_warning(i); i++) repeat_warning(report, arx_warning(i));
}
