/* What sysfs says of an RDMA device's hardware. What it does not say stays empty or 0. */
#ifndef ARX_CLI_DOCTOR_ADAPTER_H
#define ARX_CLI_DOCTOR_ADAPTER_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It crosses the wire. */
typedef struct doctor_versions {
  char model[8]; /* the PCI device id */
  char firmware[32];
  char driver[16], driver_version[40]; /* the kernel's release, for a driver that is part of it */
  char gpu_driver[24];
} doctor_versions;

typedef struct doctor_pcie {
  float gts; /* gigatransfers a second */
  int width;
} doctor_pcie;

enum { DOCTOR_COUNTERS = 20 };

typedef struct doctor_counter {
  const char *folder, *name;
  bool is_error; /* otherwise it counts congestion */
} doctor_counter;

extern const doctor_counter doctor_counters[DOCTOR_COUNTERS];

typedef struct doctor_reading {
  bool known;
  uint64_t before, after;
} doctor_reading;

typedef struct doctor_adapter {
  doctor_versions versions;
  char function; /* the digit of its PCI function */
  doctor_pcie pcie, best_pcie;
  int arp_ignore, arp_announce; /* in force on its interface; -1 when unknown */
  bool set_up_by_arx;           /* `arx setup` has configured its interface */
  doctor_reading readings[DOCTOR_COUNTERS];
} doctor_adapter;

/* `adapters` has an entry for each port. The first reads everything, and the second the counters again. */
void doctor_adapters_read(const arx_ports *ports, doctor_adapter *adapters);
void doctor_adapters_read_again(const arx_ports *ports, doctor_adapter *adapters);

/* Whether two ports are the functions that one socket has on two PCIe roots, and so share its cable. */
bool doctor_are_twins(const arx_ports *ports, const doctor_adapter *adapters, size_t a, size_t b);

static inline bool doctor_has_moved(const doctor_reading *reading) {
  return reading->known && reading->after != reading->before;
}

#ifdef __cplusplus
}
#endif
#endif
