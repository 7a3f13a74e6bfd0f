/* Findings about this box: its software, its limits and its settings. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"
#include "cluster/events.def"
#include "topology/events.def"
#include "transport/common/events.def"

enum { OLDEST_NCCL = 22200 };

static void check_software(const doctor_facts *facts, arx_findings *found) {
  const int nccl_version = facts->peers[THIS_BOX].info.nccl_version;
  if (json_is_string(facts->gpu)) {
    arx_find(found, ARX_DEGRADED, "no-gpu", "no GPU answers, so this box can only relay: %s",
             json_string_value(facts->gpu));
    arx_fix(found, "check nvidia-smi and CUDA_VISIBLE_DEVICES; a container needs --gpus all");
  }
  if (!nccl_version) {
    arx_find(found, arx_setting_is_set(ARX_SET_NCCL_LIBRARY) ? ARX_DEGRADED : ARX_NOTE, "no-nccl",
             "NCCL was not found: %s", arx_field_text(facts->nccl, ""));
    arx_fix(found, "set ARX_NCCL_LIBRARY to the job's libnccl.so.2, or run the doctor where the job runs");
  } else if (nccl_version < OLDEST_NCCL) {
    arx_find(found, ARX_DEGRADED, "old-nccl", "NCCL %s is older than arx supports",
             arx_nccl_version_show(nccl_version).text);
    arx_fix(found, "install NCCL %s or later", arx_nccl_version_show(OLDEST_NCCL).text);
  }
  nccl_fault fault;
  if (arx_nccl_can_deadlock(nccl_version, &fault)) {
    arx_find(found, ARX_DEGRADED, "nccl-deadlock", "%s", fault.problem);
    arx_fix(found, "%s", fault.fix);
  }
  if (arx_field(facts->own_plugin, "why_not")) {
    arx_find(found, ARX_UNUSABLE, "plugin-not-installed", "arx's net plugin does not load: %s",
             arx_field_text(facts->own_plugin, "why_not"));
    arx_fix(found, "install arx again");
  }
}

static void check_pinning(const doctor_facts *facts, arx_findings *found) {
  const arx_pinning *limits = &facts->pinning;
  char cause[ARX_ERROR_BYTES] = "";
  const char *fix = arx_pinning_cause(limits, cause, sizeof cause);
  if (facts->pinning_error.status) {
    arx_find(found, ARX_UNUSABLE, "cannot-pin", "%s", facts->pinning_error.text);
    arx_fix(found, "%s", fix ? fix : "free some memory, and look for the driver's reason in dmesg");
  } else if (facts->ports.rdma && fix) {
    bool handover = limits->cma_free_kb > limits->cma_total_kb; /* kexec handover: see pinning.h */
    arx_find(found, handover ? ARX_DEGRADED : ARX_NOTE, handover ? "kexec-handover" : "memlock", "%s", cause);
    arx_fix(found, "%s", fix);
  }
}

/* The first plugin that loads, or NULL. With `arx_only`, plugins other than arx's are skipped. */
static const json_t *first_plugin(const doctor_facts *facts, bool arx_only) {
  ARX_EACH(plugin, facts->plugins, "") {
    const char *name = arx_field_text(plugin, "name");
    if (arx_only ? !strcmp(name, "arx") : *name) return plugin;
  }
  return NULL;
}

/* NCCL's IB transport cannot relay, so a job on that transport needs a lane between every two boxes. */
static bool gets_ib_but_needs_relay(const doctor_facts *facts) {
  return facts->peers[THIS_BOX].info.transport == DOCTOR_NCCL_IB && !facts->shape.all_neighbours;
}

/* Adds a finding that the variable `name` has this effect, and says what transport a job gets as a result. */
static void blame_variable(const doctor_facts *facts, arx_findings *found, const char *code, const char *name,
                           const char *effect) {
  const doctor_transport transport = facts->peers[THIS_BOX].info.transport;
  bool fails = !transport && !facts->bootstrap_fails;
  bool needs_relay = gets_ib_but_needs_relay(facts);
  arx_find(found, fails || needs_relay ? ARX_UNUSABLE : ARX_DEGRADED, code, "%s=%s (%s) %s", name,
           getenv(name), doctor_source_of(facts, name), effect);
  if (transport) arx_explain(found, ", so a job silently gets %s", doctor_transport_name(transport));
  if (needs_relay) arx_explain(found, ", which fails between boxes that share no cable");
  if (fails) arx_explain(found, ", and a job gets no transport");
}

static void check_plugin_choice(const doctor_facts *facts, arx_findings *found) {
  const char *net = getenv("NCCL_NET"), *list = getenv("NCCL_NET_PLUGIN");
  bool requires_arx = net && !strcasecmp(net, "arx");
  const json_t *arx = first_plugin(facts, true);
  if (net && !requires_arx) {
    blame_variable(facts, found, "net-overridden", "NCCL_NET", "keeps NCCL off arx");
    arx_fix(found, "set NCCL_NET=arx, or start the job with `arx run`, which replaces it");
  }
  if (arx && (requires_arx || arx == first_plugin(facts, false))) return;
  if (list && !arx && strcasestr(list, "arx")) {
    blame_variable(facts, found, "plugin-not-found", "NCCL_NET_PLUGIN", "does not load");
    ARX_EACH(plugin, facts->plugins, "") {
      if (strcasestr(arx_field_text(plugin, "asked"), "arx"))
        arx_explain(found, "; %s", arx_field_text(plugin, "why_not"));
    }
  } else if (list) {
    blame_variable(facts, found, "plugin-overridden", "NCCL_NET_PLUGIN", "keeps NCCL off arx");
  } else if (requires_arx) {
    blame_variable(facts, found, "plugin-unset", "NCCL_NET",
                   "asks for a plugin that NCCL_NET_PLUGIN does not name");
  } else {
    bool needs_relay = gets_ib_but_needs_relay(facts);
    arx_find(found, needs_relay ? ARX_UNUSABLE : ARX_NOTE, "plugin-unset",
             "NCCL_NET_PLUGIN is unset, so only a job under `arx run` uses arx");
    if (needs_relay) arx_explain(found, "; NCCL's own transport fails between boxes that share no cable");
  }
  arx_fix(found, "start the job with `arx run`, or set NCCL_NET_PLUGIN=arx and put %s on LD_LIBRARY_PATH",
          facts->library_folder);
}

/* How each warning that a job would log becomes a finding. The last row is for all other warnings. */
static const struct {
  const char *event;
  arx_severity severity;
  const char *code, *fix;
} warnings[] = {
    {ARX_EVENT_UNKNOWN_SETTING, ARX_NOTE, "unknown-setting", "correct its name, or unset it"},
    {ARX_EVENT_GID_OVERRIDDEN, ARX_NOTE, "gid-index", "unset NCCL_IB_GID_INDEX"},
    {ARX_EVENT_SIDES_CONTRADICT, ARX_NOTE, "sides", "unset ARX_RING_PREV_HCAS and ARX_RING_NEXT_HCAS"},
    {ARX_EVENT_PORT_LIMITS_MTU, ARX_DEGRADED, "mtu-mismatch", "set the MTU of both interfaces to 9000"},
    {ARX_EVENT_PATH_LIMITS_MTU, ARX_DEGRADED, "mtu-mismatch", "allow jumbo frames on the switch"},
    {ARX_EVENT_PEER_HAS_OTHER_VERSION, ARX_UNUSABLE, "arx-differs", "install the same arx on every box"},
    {ARX_EVENT_PEER_HAS_OTHER_RELEASE, ARX_UNUSABLE, "arx-differs", "install the same arx on every box"},
    {ARX_EVENT_LANE_LOST, ARX_DEGRADED, "lane-lost", "reseat the cable, and run the doctor again"},
    {ARX_EVENT_PEER_USES_TCP, ARX_DEGRADED, "tcp", "run the doctor on that box"},
    {ARX_EVENT_DEVICE_MISSING, ARX_DEGRADED, "fabric-warning", "correct NCCL_IB_HCA, or unset it"},
    {.severity = ARX_DEGRADED,
     "fabric-warning",
     "follow the warning's advice, or else check the cable, the firewall, and the addresses and MTUs at both "
     "ends"}};

static void report_warning(arx_findings *found, const arx_event *warning) {
  if (arx_event_is(warning, ARX_EVENT_USING_TCP)) return; /* the finding "tcp" covers it */
  size_t row = 0;
  while (row + 1 < sizeof warnings / sizeof *warnings && !arx_event_is(warning, warnings[row].event)) row++;
  arx_find(found, warnings[row].severity, warnings[row].code, "%s", warning->text);
  arx_fix(found, "%s", warnings[row].fix);
}

void doctor_check_box(const doctor_facts *facts, arx_findings *found) {
  if (facts->fabric_error.status) {
    arx_find(found, ARX_UNUSABLE, "cannot-start", "%s", facts->fabric_error.text);
    arx_fix(found, "%s, and run the doctor again",
            facts->fabric_error.status == ARX_ERROR_USAGE
                ? "correct that setting, in the environment or in NCCL's configuration file"
                : "remove that cause");
  } else if (!facts->ports.rdma) {
    arx_find(found, ARX_DEGRADED, "tcp", "arx uses TCP, which is much slower than RDMA, because %s",
             facts->ports.why_tcp);
    arx_fix(found, "remove that cause: RDMA needs libibverbs, and a device with a cable and an IP address");
  }
  if (facts->table_error.status) {
    arx_find(found, ARX_UNUSABLE, "tuner-table", "%s", facts->table_error.text);
    arx_fix(found, "give this box the job's table, or unset ARX_TUNER_TABLE (%s) on every box",
            doctor_source_of(facts, "ARX_TUNER_TABLE"));
  }
  check_pinning(facts, found);
  check_software(facts, found);
  check_plugin_choice(facts, found);
  for (size_t i = 0; arx_warning(i); i++) report_warning(found, arx_warning(i));
  ARX_EACH(notice, facts->nccl_notices, "") {
    arx_find(found, ARX_NOTE, "nccl-setting", "%s", json_string_value(notice));
    arx_fix(found, "if that is not what you meant, correct the setting or unset it");
  }
}
