/* What kind of cabling it is, and the order of ranks that follows it. */
#ifndef ARX_CLI_DOCTOR_SHAPE_H
#define ARX_CLI_DOCTOR_SHAPE_H

#include "cli/doctor/cabling.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum doctor_shape_kind {
  DOCTOR_ALONE,
  DOCTOR_PAIR,
  DOCTOR_RING,
  DOCTOR_CHAIN,
  DOCTOR_SWITCH,
  DOCTOR_OTHER_SHAPE
} doctor_shape_kind;

typedef struct doctor_shape {
  doctor_shape_kind kind;
  bool all_neighbours;
  bool follows_cables;         /* each rank is a neighbour of the one before */
  int order[DOCTOR_MAX_BOXES]; /* the box of each rank; every doctor gets the same */
} doctor_shape;

doctor_shape doctor_shape_of(const doctor_cabling *cabling);
const char *doctor_shape_name(doctor_shape_kind kind);

#ifdef __cplusplus
}
#endif
#endif
