/* Log lines go to standard error, as ARX_LOG allows. A plugin sets a sink, which offers each line to NCCL's
 * logger first.
 *
 * Logging does not wait for a full pipe, since the caller may hold the fabric's lock. Such a line is kept
 * until there is room. */
#ifndef ARX_BASE_LOG_H
#define ARX_BASE_LOG_H

#include <stdbool.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In the order of ARX_LOG's choices: a higher level is more verbose. */
typedef enum arx_log_level { ARX_LOG_OFF, ARX_LOG_WARN, ARX_LOG_NOTICE, ARX_LOG_INFO } arx_log_level;

/* A sink returns whether it showed the line. If it did not, the line goes to standard error. */
typedef bool (*arx_log_sink)(arx_log_level level, const char *line);

void arx_log_set_sink(arx_log_sink sink);
void arx_log(arx_log_level level, const char *format, ...) ARX_PRINTF(2);

/* Prints the lines that were kept, as far as there is room. The next line and the exit do so too. */
void arx_log_flush(void);

/* What messages call this box: NCCL_HOSTID, or the host name. */
const char *arx_box_name(void);

#ifdef __cplusplus
}
#endif
#endif
