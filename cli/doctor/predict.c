/* NCCL first starts its bootstrap. Then it takes the first of the plugins, IB and Socket that NCCL_NET
 * allows and whose init succeeds, and logs nothing about those that it skipped. */
#include "cli/doctor/predict.h"

#include <stdlib.h>
#include <string.h>

#include "cli/doctor/stock.h"

#define IFNAME "NCCL_SOCKET_IFNAME"
#define BECAUSE(outcome, ...) arx_append((outcome)->why, sizeof(outcome)->why, __VA_ARGS__)

const char *doctor_transport_name(doctor_transport transport) {
  static const char *const names[DOCTOR_TRANSPORTS] = {"none",    "arx-rdma",    "arx-tcp",
                                                       "nccl-ib", "nccl-socket", "other-plugin"};
  return names[transport];
}

bool doctor_is_rdma_interface(const arx_ports *rdma, const char *netdev) {
  for (size_t i = 0; i < rdma->count; i++)
    if (!strcmp(rdma->ports[i].netdev, netdev)) return true;
  return false;
}

/* The two steps of arx_fabric_start that depend on the settings. */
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

static bool try_plugin(const doctor_plugin *plugin, const char *net, const doctor_outcome *arx,
                       doctor_outcome *outcome) {
  if (!plugin->name[0]) {
    BECAUSE(outcome, "%s", getenv("NCCL_NET_PLUGIN") ? plugin->why_not : "NCCL_NET_PLUGIN is unset");
  } else if (!allows(net, plugin->name)) {
    BECAUSE(outcome, "NCCL_NET=%s skips the plugin %s", net, plugin->name);
  } else if (!strcmp(plugin->name, "arx")) {
    BECAUSE(outcome, "%s", arx->why);
    outcome->transport = arx->transport;
  } else {
    BECAUSE(outcome, "NCCL takes the plugin %s from %s, if it starts", plugin->name, plugin->path);
    outcome->transport = DOCTOR_OTHER_PLUGIN;
  }
  if (!outcome->transport) BECAUSE(outcome, "; ");
  return outcome->transport;
}

static void choose(const doctor_plugin *plugins, size_t count, const char *net, const doctor_outcome *arx,
                   doctor_outcome *outcome) {
  bool named_net = false;
  for (size_t i = 0; i < count; i++) {
    if (try_plugin(&plugins[i], net, arx, outcome)) return;
    named_net |= plugins[i].name[0] && !allows(net, plugins[i].name);
  }
  if (!count) BECAUSE(outcome, "NCCL_NET_PLUGIN=%s loads no plugin; ", getenv("NCCL_NET_PLUGIN"));
  if (allows(net, "IB")) {
    const char *why_not = doctor_stock_why_no_ib();
    BECAUSE(outcome, "%s%s",
            why_not ? why_not : "NCCL uses its own IB transport, which reaches neighbours only",
            why_not ? "; " : "");
    outcome->transport = why_not ? DOCTOR_NO_TRANSPORT : DOCTOR_NCCL_IB;
    if (!why_not) return;
  }
  if (allows(net, "Socket")) {
    outcome->transport = DOCTOR_NCCL_SOCKET;
    BECAUSE(outcome, "NCCL uses its own sockets");
    if (net && !named_net) BECAUSE(outcome, ", as NCCL_NET=%s asks", net);
  } else {
    BECAUSE(outcome, "NCCL_NET=%s allows nothing else", net);
  }
}

static bool start_bootstrap(doctor_configuration *configuration) {
  doctor_outcome *outcome = &configuration->as_is;
  const char *list = getenv(IFNAME);
  if (getenv("NCCL_COMM_ID")) return true;
  if (!doctor_stock_address(configuration->bootstrap, &(arx_endpoint){0})) {
    BECAUSE(outcome, "NCCL's bootstrap finds no running interface with an address");
    if (list) BECAUSE(outcome, " for " IFNAME "=%s", list);
  } else if (!strcmp(configuration->bootstrap, "lo")) {
    BECAUSE(outcome, "NCCL's bootstrap listens on lo, which no other box can reach");
  }
  return !outcome->why[0];
}

static void predict_here(const doctor_libraries *libraries, doctor_configuration *configuration) {
  configuration->bootstrap_fails = !start_bootstrap(configuration);
  if (configuration->bootstrap_fails) {
    configuration->under_run = configuration->as_is;
    return;
  }
  doctor_outcome arx = start_arx();
  doctor_outcome *under_run = &configuration->under_run;
  const char *net = getenv("NCCL_NET");
  choose(libraries->plugins, libraries->plugin_count, net, &arx, &configuration->as_is);
  /* `arx run` sets NCCL_NET=arx, so nothing falls back. */
  if (!allows(net, "arx")) BECAUSE(under_run, "NCCL_NET=%s is replaced; ", net);
  BECAUSE(under_run, "%s", libraries->own.name[0] ? arx.why : libraries->own.why_not);
  if (libraries->own.name[0]) under_run->transport = arx.transport;
}

static void put(const char *name, const char *value) {
  if (value)
    setenv(name, value, 1);
  else
    unsetenv(name);
}

static void predict_changed(const doctor_libraries *libraries, doctor_configuration *configuration) {
  char *before[DOCTOR_MAX_CHANGES];
  size_t count = 0;
  for (const doctor_change *change = configuration->changes; change->name; change++) {
    const char *value = getenv(change->name);
    before[count++] = value ? strdup(value) : NULL;
    put(change->name, change->value);
  }
  predict_here(libraries, configuration);
  while (count--) {
    put(configuration->changes[count].name, before[count]);
    free(before[count]);
  }
}

/* Prefers the LAN to a cable for NCCL's bootstrap: every box is on the LAN, and only two on a cable. */
static void find_lan(const arx_ports *rdma, char lan[IF_NAMESIZE + 1]) {
  arx_ports interfaces;
  char chosen[IF_NAMESIZE];
  const char *best = "lo";
  int best_score = 0;
  doctor_stock_address(chosen, &(arx_endpoint){0});
  arx_ports_list_interfaces(&interfaces);
  for (const arx_port *port = interfaces.ports; port < interfaces.ports + interfaces.count; port++) {
    if (!port->up || !strcmp(port->netdev, "lo") || arx_interface_is_virtual(port->netdev)) continue;
    int score = 1 + 4 * !doctor_is_rdma_interface(rdma, port->netdev) + !strcmp(port->netdev, chosen) +
                2 * !arx_address_is_link_local(&port->addresses[0]);
    if (score > best_score) best = port->netdev, best_score = score;
  }
  bool prefix_is_ambiguous = false;
  for (const arx_port *port = interfaces.ports; port < interfaces.ports + interfaces.count; port++)
    prefix_is_ambiguous |= strcmp(port->netdev, best) != 0 && doctor_stock_selects(best, port->netdev, -1);
  arx_append(lan, IF_NAMESIZE + 1, "%s%s", prefix_is_ambiguous ? "=" : "", best);
}

void doctor_predict(const doctor_libraries *libraries, const arx_ports *rdma, doctor_forecast *forecast) {
  const doctor_change no_prev = {"ARX_RING_PREV_HCAS"}, no_next = {"ARX_RING_NEXT_HCAS"};
  *forecast = (doctor_forecast){
      .all = {{"current"},
              {"defaults", {{"NCCL_NET"}, {"NCCL_IB_DISABLE"}, {"NCCL_IB_HCA"}, {IFNAME}, no_prev, no_next}},
              {"ib-disabled", {{"NCCL_IB_DISABLE", "1"}}},
              {"net-socket", {{"NCCL_NET", "Socket"}}},
              {"absent-device", {{"NCCL_IB_HCA", "nosuchdevice"}, no_prev, no_next}},
              {"right-interface", {{IFNAME, forecast->lan}}},
              {"loopback-interface", {{IFNAME, "lo"}}},
              {"absent-interface", {{IFNAME, "nosuchif"}}},
              {"unset-interface", {{IFNAME}}}}};
  find_lan(rdma, forecast->lan);
  for (size_t i = 0; i < DOCTOR_CONFIGURATIONS; i++) predict_changed(libraries, &forecast->all[i]);
}
