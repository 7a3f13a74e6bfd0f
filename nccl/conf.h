/* NCCL's configuration files. NCCL loads them into the environment, where variables that are already set
 * win. */
#ifndef ARX_NCCL_CONF_H
#define ARX_NCCL_CONF_H

#include <limits.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Receives one setting. `path` names the setting's file, and lives as long as the caller's `user_file`. */
typedef void (*arx_conf_visitor)(void *context, const char *name, const char *value, const char *path);

/* Visits every setting in the user's file, whose path it leaves in `user_file`, and then in the system's. In
 * NCCL, the first value of a name wins. */
void arx_read_nccl_conf(char user_file[PATH_MAX], arx_conf_visitor visit, void *context);

#ifdef __cplusplus
}
#endif
#endif
