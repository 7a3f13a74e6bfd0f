/* `arx doctor` gathers facts (examine.c), checks them (check_*.c), puts facts and findings in a report
 * (report.c), and prints the report as JSON or as text (text.c). A "doctor" is one process that runs this
 * command. docs/fabric.md defines box, lane and relay. */
#ifndef ARX_CLI_DOCTOR_DOCTOR_H
#define ARX_CLI_DOCTOR_DOCTOR_H

#include <net/if.h>

#include "cli/report/report.h"
#include "cluster/cluster.h"
#include "nccl/release.h"
#include "topology/pinning.h"

#define IFNAME_VARIABLE "NCCL_SOCKET_IFNAME"
enum { THIS_BOX = 0 }; /* the index of this box in an arx_cabling, and in doctor_facts.peers */

/* ---- What doctors tell each other. These structures cross the wire. ---- */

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
  char driver[16], driver_version[40]; /* an in-tree driver has the kernel's version */
  char gpu_driver[24];
} doctor_versions;

/* A doctor listens where NCCL's bootstrap would, so that the others can try to connect. */
typedef struct doctor_bootstrap {
  char interface[IF_NAMESIZE];
  arx_address address;
  uint32_t scope; /* of a link-local address. NCCL sends it unchanged, even if it is wrong on the other box */
  uint16_t port;  /* the TCP port; 0 if the doctor does not listen */
  uint16_t error; /* the errno, if listening failed */
} doctor_bootstrap;

typedef struct doctor_box_info {
  int32_t nccl_version;     /* as in 22809; 0 when there is no NCCL */
  uint16_t transport;       /* the doctor_transport of a job that is started without `arx run` */
  uint16_t roots;           /* how many PCIe roots have an RDMA device */
  uint32_t megabits;        /* the rate of the box's fastest usable RDMA port */
  doctor_versions versions; /* of the adapter that has that fastest port */
  doctor_bootstrap bootstrap;
  char tuner[64]; /* describes the tuner's policy; empty when unknown */
} doctor_box_info;

/* ---- The facts ---- */

enum { DOCTOR_MAX_GBPS = 100000 }; /* the most that --min-gbps takes */

typedef struct doctor_options {
  bool json, no_measure;
  int boxes; /* --boxes, or 0 if it was not given */
  double wait_s, min_gbps;
} doctor_options;

typedef struct doctor_peer {
  bool has_info; /* a doctor on that box has sent `info`; always true for this box */
  doctor_box_info info;
  cluster_reach outward, inward; /* this box's connection to the peer's bootstrap, and the reverse */
} doctor_peer;

/* What each lane is compared with: the best figures of any lane, and --min-gbps. */
typedef struct doctor_baseline {
  float best_gbps, best_latency_us, min_gbps;
} doctor_baseline;

typedef struct doctor_facts {
  doctor_options options;
  uint64_t wait_until, deadline; /* the end of the wait for other doctors, and of the whole run */

  /* These become the report's fields of the same names, which docs/doctor.md describes. */
  json_t *settings, *plugins, *devices, *transports;
  json_t *gpu, *nccl; /* objects; for a missing GPU or NCCL, a string that says why */

  json_t *own_plugin;    /* the net plugin that `arx run` names, described like those in `plugins` */
  json_t *nccl_notices;  /* what a job would log about NCCL settings that arx ignores or reads differently */
  json_t *dial_failures; /* by RDMA device: why its first try at a lane failed */
  char library_folder[PATH_MAX];
  char lan[IF_NAMESIZE + 1]; /* the best value for NCCL_SOCKET_IFNAME; may begin with "=" */
  bool bootstrap_fails;      /* NCCL's bootstrap would get no interface, or only lo */
  arx_ports ports;           /* the ports that arx chooses among: RDMA ports, or else interfaces for TCP */
  arx_ports rdma_ports;      /* all RDMA ports, used or not, in the same order as `devices` */
  char pci_functions[ARX_MAX_PORTS]; /* each RDMA port's PCI function, as a digit; '\0' if unknown */
  arx_pinning pinning;
  arx_error pinning_error, fabric_error, table_error; /* the last is from reading ARX_TUNER_TABLE */
  arx_cabling cabling;
  doctor_peer peers[ARX_MAX_BOXES]; /* indexed like cabling.boxes */
  arx_shape shape;
  doctor_baseline baseline;
} doctor_facts;

/* ---- Gathering the facts. `facts` starts zeroed, except for its options. ---- */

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

/* Whether two RDMA ports are twins: the same physical port, seen from two PCIe roots. Twins share a cable. */
bool doctor_are_twins(const doctor_facts *facts, size_t a, size_t b);

/* predict.c: the transport that a job across boxes would get, with the current settings and with others. */
void doctor_predict(doctor_facts *facts);
const char *doctor_transport_name(doctor_transport transport);
bool doctor_is_rdma_interface(const doctor_facts *facts, const char *netdev);

/* survey.c: starts the fabric, meets the other doctors, and measures the lanes with them. One test of a lane
 * may take `test_timeout`. */
arx_status doctor_survey(doctor_facts *facts, uint64_t test_timeout, arx_error *error);

/* If the lanes of this RDMA port's twin lead only to boxes with a single PCIe root, returns one of those
 * boxes: `port` then needs no lane of its own. Otherwise NULL. */
const arx_box *doctor_single_root_neighbour(const doctor_facts *facts, size_t port);

/* ---- stock.c: how stock NCCL chooses. Unlike arx, NCCL keeps spaces and quotes as part of a name. ---- */

/* Whether a list in NCCL's syntax selects this device or interface. `port` is -1 for an interface. */
bool doctor_stock_selects(const char *list, const char *name, int port);

/* Finds the interface and the address on which NCCL's bootstrap would listen. False if there is none. */
bool doctor_stock_address(char name[IF_NAMESIZE], arx_endpoint *address);

/* NULL when NCCL's IB transport starts, and otherwise why it does not. */
const char *doctor_stock_why_no_ib(void);

/* ---- speed.c: which lanes are slow ---- */

enum {
  DOCTOR_SLOW_ONE_WAY = 1,   /* compared with the fastest lane, or --min-gbps */
  DOCTOR_SLOW_BOTH_WAYS = 2, /* compared with the sum of the lane's one-way rates */
  DOCTOR_SLOW_LATENCY = 4,   /* compared with the lowest latency of any lane */
};

doctor_baseline doctor_baseline_of(const arx_cabling *cabling, float min_gbps);

/* DOCTOR_SLOW_* bits; 0 for a lane that was not measured. */
unsigned doctor_slowness(const doctor_baseline *baseline, const arx_lane_figures *figures);

/* Whether a lane needs a first test, or a repeat. doctor_keep_best merges the result `more` into `figures`.
 * Other load can only make a lane look worse, so a slow lane is measured again and keeps its best figures. */
bool doctor_wants_attempt(const doctor_baseline *baseline, const arx_lane_figures *figures);
void doctor_keep_best(arx_lane_figures *figures, const arx_lane_figures *more);

/* ---- The checks. docs/doctor.md lists the findings' codes, which scripts rely on. ---- */

void doctor_check_adapters(const doctor_facts *facts, arx_findings *found);
void doctor_check_bootstrap(const doctor_facts *facts, arx_findings *found);
void doctor_check_box(const doctor_facts *facts, arx_findings *found);
void doctor_check_fabric(const doctor_facts *facts, arx_findings *found);
void doctor_check_ports(const doctor_facts *facts, arx_findings *found);

/* Whether fewer boxes answer than --boxes says. Without --boxes, returns whether this box is alone. */
bool doctor_boxes_are_missing(const doctor_facts *facts);

/* ---- The report ---- */

/* Works out the shape and the baseline, and runs the checks. NULL if memory has run out. */
json_t *doctor_report(doctor_facts *facts);

void doctor_print_text(const json_t *report);
void doctor_print_lanes(const json_t *report);
void doctor_print_diagram(const json_t *report);

#endif
