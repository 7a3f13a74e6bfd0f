/* `arx doctor` gathers facts (examine.c), checks them (check_*.c), puts both in a report (report.c), and
 * prints that as JSON or as text (text.c). */
#ifndef ARX_CLI_DOCTOR_DOCTOR_H
#define ARX_CLI_DOCTOR_DOCTOR_H

#include <net/if.h>

#include "cli/report/report.h"
#include "cluster/cluster.h"
#include "nccl/release.h"
#include "topology/pinning.h"

#define IFNAME "NCCL_SOCKET_IFNAME"

/* ---- What doctors tell each other. It crosses the wire. ---- */

typedef enum doctor_transport {
  DOCTOR_NO_TRANSPORT,
  DOCTOR_ARX_RDMA,
  DOCTOR_ARX_TCP,
  DOCTOR_NCCL_IB,
  DOCTOR_NCCL_SOCKET,
  DOCTOR_OTHER_PLUGIN,
  DOCTOR_TRANSPORTS
} doctor_transport;

typedef struct doctor_versions {
  char model[8]; /* the PCI device id */
  char firmware[32];
  char driver[16], driver_version[40]; /* the kernel's release, for a driver that is part of it */
  char gpu_driver[24];
} doctor_versions;

/* A doctor listens where NCCL's bootstrap would, so that the others can try to connect. */
typedef struct doctor_bootstrap {
  char interface[IF_NAMESIZE];
  arx_address address;
  uint32_t scope; /* of a link-local address. NCCL passes it on as it is, right or wrong for the other box */
  uint16_t port;  /* 0: it does not listen */
  uint16_t error; /* why not, if it has tried */
} doctor_bootstrap;

typedef struct doctor_box_info {
  int32_t nccl_version;     /* as in 22809; 0 when there is no NCCL */
  uint16_t transport;       /* the doctor_transport of a job that is started without `arx run` */
  uint16_t roots;           /* how many PCIe roots have an RDMA device */
  uint32_t megabits;        /* of its fastest usable RDMA port */
  doctor_versions versions; /* of that port */
  doctor_bootstrap bootstrap;
  char tuner[64]; /* describes the tuner's policy; empty when unknown */
} doctor_box_info;

/* ---- The facts ---- */

typedef struct doctor_options {
  bool json, no_measure;
  int boxes; /* 0: unknown */
  double wait_s, min_gbps;
} doctor_options;

typedef struct doctor_peer {
  bool has_info;
  doctor_box_info info;
  cluster_reach outward, inward; /* from this box to its bootstrap, and from it to this box's */
} doctor_peer;

/* What each lane is compared with: the best figures of any lane, and --min-gbps. */
typedef struct doctor_baseline {
  float best_gbps, best_latency_us, min_gbps;
} doctor_baseline;

typedef struct doctor_facts {
  doctor_options options;
  uint64_t wait_until, deadline; /* for other doctors to appear; for everything */

  /* The report's members of the same names, which docs/doctor.md describes. */
  json_t *settings, *plugins, *devices, *transports;
  json_t *gpu, *nccl; /* if there is none, a string that says why */

  json_t *own_plugin;    /* the one that `arx run` names, in the form of an element of `plugins` */
  json_t *nccl_notices;  /* what a job would log about NCCL settings that arx ignores or reads differently */
  json_t *dial_failures; /* by RDMA device: why its first try at a lane failed */
  char library_folder[PATH_MAX];
  char lan[IF_NAMESIZE + 1]; /* the best value for NCCL_SOCKET_IFNAME */
  bool bootstrap_fails;      /* with the current settings */
  arx_ports ports;           /* those that arx chooses among: RDMA ports, or else interfaces for TCP */
  arx_ports rdma_ports;      /* whether or not arx uses them. In the same order as `devices` */
  char pci_functions[ARX_MAX_PORTS]; /* a digit for each RDMA port; 0 when unknown */
  arx_pinning pinning;
  arx_error pinning_error, fabric_error, table_error;
  arx_cabling cabling;
  doctor_peer peers[ARX_MAX_BOXES]; /* one for each box of the cabling, so the first is this box */
  arx_shape shape;
  doctor_baseline baseline;
} doctor_facts;

/* ---- Gathering them. `facts` starts zeroed but for its options. ---- */

/* Runs the steps below. Call it once, before the process has a second thread: the steps fork, and change the
 * environment. */
void doctor_examine(doctor_facts *facts);

/* settings.c: adds NCCL's configuration files to the environment, as NCCL does before it loads a plugin.
 * Returns the settings that a job would see, sorted by name. */
json_t *doctor_load_settings(void);

/* Where a setting comes from: a file's path, "environment" or "default". */
const char *doctor_source_of(const doctor_facts *facts, const char *name);

/* gpu.c: a child process asks the GPU's driver, since a faulty driver can hang or crash. */
typedef struct doctor_gpu_query {
  pid_t child;
  int pipe;
} doctor_gpu_query;
doctor_gpu_query doctor_gpu_ask(void);
json_t *doctor_gpu_answer(doctor_gpu_query query, uint64_t deadline);

/* libraries.c: NCCL, and the net plugins that it would load in this environment. */
void doctor_find_libraries(doctor_facts *facts);

/* adapter.c: what sysfs says of the RDMA ports. `when` is "before" or "after" the lane tests. */
void doctor_read_adapters(doctor_facts *facts);
void doctor_read_counters(doctor_facts *facts, const char *when);

/* The number that a file begins with, as in "32.0 GT/s PCIe". -1 for a word or a missing file. */
double doctor_read_number(const char *folder, const char *name);

/* Whether two RDMA ports are the same network socket on two PCIe roots, and so share its cable. */
bool doctor_are_twins(const doctor_facts *facts, size_t a, size_t b);

/* predict.c: the transport that a job across boxes would get, with the current settings and with others. */
void doctor_predict(doctor_facts *facts);
const char *doctor_transport_name(doctor_transport transport);
bool doctor_is_rdma_interface(const doctor_facts *facts, const char *netdev);

/* survey.c: starts the fabric, meets the other doctors, and measures the lanes with them. One test of a lane
 * may take `test_timeout`. */
arx_status doctor_survey(doctor_facts *facts, uint64_t test_timeout, arx_error *error);

/* A port needs no lane if its twin's cable leads to a box with one PCIe root. Returns that box, or NULL. */
const arx_box *doctor_single_root_neighbour(const doctor_facts *facts, size_t port);

/* ---- stock.c: how NCCL itself chooses. Unlike arx, it takes a space or a quote as part of a name. ---- */

/* Whether a list in NCCL's syntax selects this device or interface. `port` is -1 for an interface. */
bool doctor_stock_selects(const char *list, const char *name, int port);

/* The interface and the address on which NCCL's bootstrap listens. False when there is none. */
bool doctor_stock_address(char name[IF_NAMESIZE], arx_endpoint *address);

/* NULL when NCCL's IB transport starts, and otherwise why it does not. */
const char *doctor_stock_why_no_ib(void);

/* ---- speed.c: which lanes are slow ---- */

enum {
  DOCTOR_SLOW_ONE_WAY = 1,   /* against the fastest lane, or --min-gbps */
  DOCTOR_SLOW_BOTH_WAYS = 2, /* against its own two one-way rates */
  DOCTOR_SLOW_LATENCY = 4,   /* against the best lane */
};

doctor_baseline doctor_baseline_of(const arx_cabling *cabling, float min_gbps);

/* DOCTOR_SLOW_* bits; 0 for a lane that was not measured. */
unsigned doctor_slowness(const doctor_baseline *baseline, const arx_lane_figures *figures);

/* Other load can only make a lane look worse. So one that looks slow is measured again, and keeps its
 * best figures. */
bool doctor_wants_attempt(const doctor_baseline *baseline, const arx_lane_figures *figures);
void doctor_keep_best(arx_lane_figures *figures, const arx_lane_figures *more);

/* ---- The checks. docs/doctor.md lists the findings' codes, which scripts rely on. ---- */

void doctor_check_adapters(const doctor_facts *facts, arx_findings *found);
void doctor_check_bootstrap(const doctor_facts *facts, arx_findings *found);
void doctor_check_box(const doctor_facts *facts, arx_findings *found);
void doctor_check_fabric(const doctor_facts *facts, arx_findings *found);
void doctor_check_ports(const doctor_facts *facts, arx_findings *found);

/* Whether fewer boxes answer than --boxes says; without that option, whether no other does. */
bool doctor_misses_boxes(const doctor_facts *facts);

/* ---- The report ---- */

/* Works out the shape and the baseline, and runs the checks. NULL if memory has run out. */
json_t *doctor_report(doctor_facts *facts);

void doctor_print_text(const json_t *report);
void doctor_print_diagram(const json_t *report);

#endif
