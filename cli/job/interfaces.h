/* The interfaces over which this box could start a job. */
#ifndef ARX_CLI_JOB_INTERFACES_H
#define ARX_CLI_JOB_INTERFACES_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

enum { JOB_MAX_INTERFACES = 16 };

/* In the order of preference. A LAN comes before the cables, since it outlives a pulled one. */
typedef enum job_medium { JOB_WIRED, JOB_CABLE, JOB_WIRELESS_OR_TUNNEL, JOB_MEDIA } job_medium;

typedef struct job_interface {
  char name[IF_NAMESIZE];
  struct in_addr address; /* its first, which is the one that NCCL and Gloo take */
  job_medium medium;
  bool is_prefix; /* of another interface's name */
} job_interface;

typedef struct job_interfaces {
  int count;
  job_interface list[JOB_MAX_INTERFACES]; /* the best first */
  const char *named_by;                   /* the user's variable that allows only this one, or NULL */
} job_interfaces;

/* If there is none, it returns false and says why. */
bool job_interfaces_list(job_interfaces *interfaces, char why[ARX_ERROR_BYTES]);

/* Whether a host name or an address is this box's. */
bool job_is_this_box(const char *host);

#endif
