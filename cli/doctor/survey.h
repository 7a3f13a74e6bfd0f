/* Meets the other doctors, measures the lanes with them, and shares the figures. */
#ifndef ARX_CLI_DOCTOR_SURVEY_H
#define ARX_CLI_DOCTOR_SURVEY_H

#include "cli/doctor/cabling.h"

typedef struct doctor_survey_plan {
  uint64_t wait_until, deadline; /* for others to show up; for everything */
  uint64_t test_limit;           /* for one test of one lane */
  int boxes;                     /* the wait ends once so many have; 0 when the number is unknown */
  bool measures;
  float least_gbps;
  doctor_card card;
  char tuner[DOCTOR_TUNER_BYTES];
  const arx_ports *ports;
  const doctor_adapter *adapters; /* of `ports`, if those are RDMA */
} doctor_survey_plan;

/* Starts the fabric. `cabling` begins empty. */
arx_status doctor_survey(const doctor_survey_plan *plan, doctor_cabling *cabling, arx_error *error);

#endif
