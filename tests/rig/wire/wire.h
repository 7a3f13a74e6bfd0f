/* The wire: a stand-in libibverbs that gives reliable-connected RoCE between network namespaces, with no
 * RDMA hardware. docs/testing.md describes its devices, settings and faults.
 *
 * These are the calls that it has beyond verbs. Tests find them with dlsym. */
#ifndef ARX_TESTS_RIG_WIRE_WIRE_H
#define ARX_TESTS_RIG_WIRE_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Applies faults, written as in WIRE_FAULTS. False, with the reason on standard error, if one is unknown. */
bool wire_set_faults(const char *faults);

/* Of this process. */
typedef struct wire_counts {
  long pds, regions, cqs, qps; /* alive now */
  long registered_bytes;       /* in those regions */
  long registrations;          /* ever attempted */
  long misuses;                /* queue overflows and calls that the verbs manual forbids */
} wire_counts;

wire_counts wire_count(void);

/* Bytes that this process has moved through a device. */
uint64_t wire_sent_bytes(const char *device);

typedef enum wire_way { WIRE_MAPPED, WIRE_IN_PARCELS, WIRE_BY_SYSTEM_CALL, WIRE_WAYS } wire_way;

/* Bytes that this process has moved in that way, through all devices. */
uint64_t wire_bytes_by(wire_way way);

#ifdef __cplusplus
}
#endif
#endif
