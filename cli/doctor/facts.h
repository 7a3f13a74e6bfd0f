/* `arx doctor` gathers facts (examine.c), checks them (check_*.c), puts both in a report (report.c), and
 * prints that as JSON or as text (text.c). */
#ifndef ARX_CLI_DOCTOR_FACTS_H
#define ARX_CLI_DOCTOR_FACTS_H

#include "cli/doctor/gpu.h"
#include "cli/doctor/predict.h"
#include "cli/doctor/speed.h"
#include "cli/doctor/survey.h"
#include "cli/report/report.h"
#include "topology/pinning.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct doctor_options {
  bool json, measures;
  int boxes; /* 0: unknown */
  double wait_s, least_gbps;
} doctor_options;

typedef struct doctor_facts {
  doctor_options options;
  json_t *settings;      /* as in the report */
  json_t *nccl_notices;  /* what a job would log about NCCL settings that arx ignores or reads differently */
  json_t *dial_failures; /* by RDMA device: why its first try at a lane failed */
  doctor_gpu gpu;
  doctor_libraries libraries;
  arx_ports devices;                      /* the RDMA ports, whether or not arx uses them */
  arx_ports ports;                        /* those that arx chooses among */
  doctor_adapter adapters[ARX_MAX_PORTS]; /* of `devices` */
  arx_pinning pinning;
  arx_error pinning_error, fabric_error, table_error;
  doctor_forecast forecast;
  arx_cabling cabling;
  doctor_peer peers[ARX_MAX_BOXES]; /* of the cabling's boxes */
  arx_shape shape;
  doctor_baseline baseline;
} doctor_facts;

static inline const doctor_peer *doctor_peer_of(const doctor_facts *facts, const arx_box *box) {
  return &facts->peers[box - facts->cabling.boxes];
}

/* `facts` starts zeroed but for its options. Call it once, before the process has a second thread. */
void doctor_examine(doctor_facts *facts);

/* Works out the shape and the baseline, and runs the checks. NULL if memory has run out. */
json_t *doctor_report(doctor_facts *facts);

void doctor_print_text(const json_t *report);
void doctor_print_diagram(const json_t *report);

/* docs/doctor.md lists the findings' codes, which scripts rely on. */
void doctor_check_adapters(const doctor_facts *facts, arx_findings *found);
void doctor_check_bootstrap(const doctor_facts *facts, arx_findings *found);
void doctor_check_box(const doctor_facts *facts, arx_findings *found);
void doctor_check_fabric(const doctor_facts *facts, arx_findings *found);
void doctor_check_ports(const doctor_facts *facts, arx_findings *found);
void doctor_check_tuner(const doctor_facts *facts, arx_findings *found);

/* Adds NCCL's configuration files to the environment, as NCCL does before it loads a plugin. Returns the
 * settings that a job would see, sorted by name. */
json_t *doctor_load_settings(void);

/* Where a setting comes from: a file's path, "environment" or "default". */
const char *doctor_source_of(const json_t *settings, const char *name);

/* Describes this box's tuner policy. The text stays empty if a setting is invalid. */
void doctor_read_tuner(char text[DOCTOR_TUNER_BYTES], arx_error *table_error);

/* Whether fewer boxes answer than --boxes says; without that option, whether none does. */
bool doctor_misses_boxes(const doctor_facts *facts);

#ifdef __cplusplus
}
#endif
#endif
