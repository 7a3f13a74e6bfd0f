/* Predicts which transport a job would get. NCCL first starts its bootstrap. Then it tries the plugins, IB
 * and Socket in that order, and takes the first that NCCL_NET allows and whose init succeeds. It logs nothing
 * about those that it skipped. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"

typedef struct doctor_outcome {
  doctor_transport transport;
  char why[2 * ARX_ERROR_BYTES];
} doctor_outcome;

#define BECAUSE(outcome, ...) ARX_APPEND((outcome)->why, __VA_ARGS__)

const char *doctor_transport_name(doctor_transport transport) {
  static const char *const names[DOCTOR_TRANSPORTS] = {"none",    "arx-rdma",    "arx-tcp",
                                                       "nccl-ib", "nccl-socket", "other-plugin"};
  return names[transport];
}

bool doctor_is_rdma_interface(const doctor_facts *facts, const char *netdev) {
  for (size_t i = 0; i < facts->rdma_ports.count; i++)
    if (!strcmp(facts->rdma_ports.ports[i].netdev, netdev)) return true;
  return false;
}

/* What arx's plugin would do. Runs the two steps of arx_fabric_start that depend on the settings. */
static doctor_outcome start_arx(void) {
  doctor_outcome outcome = {DOCTOR_NO_TRANSPORT};
  arx_ports ports;
  arx_error error;
  if (arx_settings_check(&error) || arx_ports_scan(ARX_LINK_BEST, &ports, &error)) {
    BECAUSE(&outcome, "arx does not start (%s)", error.text);
    return outcome;
  }
  outcome.transport = ports.rdma ? DOCTOR_ARX_RDMA : DOCTOR_ARX_TCP;
  BECAUSE(&outcome, "arx uses");
  const char *comma = "";
  for (size_t i = 0; i < ports.count; i++) {
    if (!arx_port_usable(&ports.ports[i])) continue;
    BECAUSE(&outcome, "%s %s", comma, ports.ports[i].device);
    comma = ",";
  }
  if (!*comma) BECAUSE(&outcome, " no interface");
  if (!ports.rdma) BECAUSE(&outcome, " because %s", ports.why_tcp);
  return outcome;
}

static bool allows(const char *net, const char *name) { return !net || !strcasecmp(net, name); }

/* Chooses as NCCL would for a job without `arx run`. `net` is NCCL_NET, and `arx` is from start_arx. */
static void choose(const json_t *plugins, const char *net, const doctor_outcome *arx,
                   doctor_outcome *outcome) {
  const char *list = getenv("NCCL_NET_PLUGIN");
  bool named_net = false; /* whether the explanation has mentioned NCCL_NET */
  ARX_EACH(plugin, plugins, "") {
    const char *name = arx_field_text(plugin, "name");
    if (!*name) {
      BECAUSE(outcome, "%s", list ? arx_field_text(plugin, "why_not") : "NCCL_NET_PLUGIN is unset");
    } else if (!allows(net, name)) {
      BECAUSE(outcome, "NCCL_NET=%s skips the plugin %s", net, name);
      named_net = true;
    } else if (!strcmp(name, "arx")) {
      BECAUSE(outcome, "%s", arx->why);
      outcome->transport = arx->transport;
    } else {
      BECAUSE(outcome, "NCCL takes the plugin %s from %s, if it starts", name,
              arx_field_text(plugin, "path"));
      outcome->transport = DOCTOR_OTHER_PLUGIN;
    }
    if (outcome->transport) return;
    BECAUSE(outcome, "; ");
  }
  if (!json_array_size(plugins)) BECAUSE(outcome, "NCCL_NET_PLUGIN=%s loads no plugin; ", list);
  if (allows(net, "IB")) {
    const char *why_not = doctor_stock_why_no_ib();
    if (!why_not) {
      outcome->transport = DOCTOR_NCCL_IB;
      BECAUSE(outcome, "NCCL uses its own IB transport, which reaches neighbours only");
      return;
    }
    BECAUSE(outcome, "%s; ", why_not);
  }
  if (allows(net, "Socket")) {
    outcome->transport = DOCTOR_NCCL_SOCKET;
    BECAUSE(outcome, "NCCL uses its own sockets");
    if (net && !named_net) BECAUSE(outcome, ", as NCCL_NET=%s asks", net);
  } else {
    BECAUSE(outcome, "NCCL_NET=%s allows nothing else", net);
  }
}

/* Returns whether NCCL's bootstrap would work between boxes. Leaves `interface` empty if the bootstrap finds
 * none. It also stays empty if NCCL_COMM_ID is set, since NCCL then chooses the interface by the address in
 * that variable. */
static bool start_bootstrap(char interface[IF_NAMESIZE], doctor_outcome *outcome) {
  if (getenv("NCCL_COMM_ID")) return true;
  if (!doctor_stock_address(interface, &(arx_endpoint){0})) {
    BECAUSE(outcome, "NCCL's bootstrap finds no running interface with an address");
    if (getenv(IFNAME_VARIABLE)) BECAUSE(outcome, " for " IFNAME_VARIABLE "=%s", getenv(IFNAME_VARIABLE));
  } else if (!strcmp(interface, "lo")) {
    BECAUSE(outcome, "NCCL's bootstrap listens on lo, which no other box can reach");
  }
  return !outcome->why[0];
}

/* Sets each variable in `changes`, or unsets it for null. Returns the changes that undo this. */
static json_t *change_environment(json_t *changes) {
  json_t *undo = json_object(), *value;
  const char *name;
  json_object_foreach(changes, name, value) {
    json_object_set_new(undo, name, getenv(name) ? json_string_nocheck(getenv(name)) : json_null());
    if (json_is_null(value))
      unsetenv(name);
    else
      setenv(name, json_string_value(value), 1);
  }
  return undo;
}

static json_t *json_of(const doctor_outcome *outcome) {
  return json_pack("{ss so}", "transport", doctor_transport_name(outcome->transport), "why",
                   arx_json_text(outcome->why));
}

/* Adds the field `name` to facts->transports, with the outcomes after these changes to the environment. */
static void predict(doctor_facts *facts, const char *name, json_t *changes) {
  json_t *undo = change_environment(changes);
  char interface[IF_NAMESIZE] = "";
  doctor_outcome as_is = {DOCTOR_NO_TRANSPORT};
  const bool has_bootstrap = start_bootstrap(interface, &as_is);
  doctor_outcome under_run = as_is;
  if (has_bootstrap) {
    const doctor_outcome arx = start_arx();
    const char *net = getenv("NCCL_NET"),
               *why_not = json_string_value(arx_field(facts->own_plugin, "why_not"));
    choose(facts->plugins, net, &arx, &as_is);
    /* `arx run` sets NCCL_NET=arx, so NCCL tries no other transport if arx fails. */
    if (!allows(net, "arx")) BECAUSE(&under_run, "NCCL_NET=%s is replaced; ", net);
    BECAUSE(&under_run, "%s", why_not ? why_not : arx.why);
    if (!why_not) under_run.transport = arx.transport;
  }
  json_decref(change_environment(undo));
  json_decref(undo);
  if (!strcmp(name, "current")) {
    facts->bootstrap_fails = !has_bootstrap;
    facts->peers[THIS_BOX].info.transport = as_is.transport;
  }
  arx_json_set(
      facts->transports, name,
      json_pack("{so so so so}", "changes", changes, "bootstrap_interface", arx_json_text_or_null(interface),
                "as_is", json_of(&as_is), "under_arx_run", json_of(&under_run)));
}

/* Finds the best interface for NCCL's bootstrap. It prefers, in this order: the LAN, since a cable joins only
 * two boxes; an address that is not link-local; and the interface that NCCL would choose now. */
static void find_lan(doctor_facts *facts) {
  arx_ports interfaces;
  char chosen[IF_NAMESIZE];
  const char *best = "lo";
  int best_score = 0;
  doctor_stock_address(chosen, &(arx_endpoint){0});
  arx_ports_list_interfaces(&interfaces);
  for (const arx_port *port = interfaces.ports; port < interfaces.ports + interfaces.count; port++) {
    if (!port->up || !strcmp(port->netdev, "lo") || arx_interface_is_virtual(port->netdev)) continue;
    int score = 1 + 4 * !doctor_is_rdma_interface(facts, port->netdev) + !strcmp(port->netdev, chosen) +
                2 * !arx_address_is_link_local(&port->addresses[0]);
    if (score > best_score) best = port->netdev, best_score = score;
  }
  bool prefix_is_ambiguous = false;
  for (const arx_port *port = interfaces.ports; port < interfaces.ports + interfaces.count; port++)
    prefix_is_ambiguous |= strcmp(port->netdev, best) != 0 && doctor_stock_selects(best, port->netdev, -1);
  ARX_APPEND(facts->lan, "%s%s", prefix_is_ambiguous ? "=" : "", best);
}

void doctor_predict(doctor_facts *facts) {
  const char *hca = "NCCL_IB_HCA", *prev = "ARX_RING_PREV_HCAS", *next = "ARX_RING_NEXT_HCAS";
  find_lan(facts);
  facts->transports = json_object();
  predict(facts, "current", json_object());
  predict(facts, "defaults",
          json_pack("{sn sn sn sn sn sn}", "NCCL_NET", "NCCL_IB_DISABLE", hca, IFNAME_VARIABLE, prev, next));
  predict(facts, "ib-disabled", json_pack("{ss}", "NCCL_IB_DISABLE", "1"));
  predict(facts, "net-socket", json_pack("{ss}", "NCCL_NET", "Socket"));
  predict(facts, "absent-device", json_pack("{ss sn sn}", hca, "nosuchdevice", prev, next));
  predict(facts, "right-interface", json_pack("{so}", IFNAME_VARIABLE, arx_json_text(facts->lan)));
  predict(facts, "loopback-interface", json_pack("{ss}", IFNAME_VARIABLE, "lo"));
  predict(facts, "absent-interface", json_pack("{ss}", IFNAME_VARIABLE, "nosuchif"));
  predict(facts, "unset-interface", json_pack("{sn}", IFNAME_VARIABLE));
}
