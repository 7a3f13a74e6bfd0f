/* NCCL, and the net plugins that it would load in this environment. */
#ifndef ARX_CLI_DOCTOR_LIBRARIES_H
#define ARX_CLI_DOCTOR_LIBRARIES_H

#include <limits.h>
#include <stddef.h>

#include "nccl/release.h"

enum { DOCTOR_MAX_PLUGINS = 14 };

typedef struct doctor_plugin {
  char asked[256];     /* its entry in NCCL_NET_PLUGIN */
  char path[PATH_MAX]; /* empty when the loader would not find it */
  char name[32];       /* what NCCL_NET would have to be; empty when it does not load */
  char why_not[384];
} doctor_plugin;

typedef struct doctor_libraries {
  int nccl_version; /* as in 22809; 0 when there is none */
  char nccl_path[PATH_MAX], why_no_nccl[384];
  char folder[PATH_MAX]; /* of arx's libraries */
  doctor_plugin own;     /* the one that `arx run` names */
  size_t plugin_count;
  doctor_plugin plugins[DOCTOR_MAX_PLUGINS]; /* in the order in which NCCL tries them */
} doctor_libraries;

void doctor_libraries_find(doctor_libraries *libraries);

#endif
