#include "interposer/report.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "interposer/events.def"
#include "interposer/libraries.h"
#include "interposer/real.h"

enum { TEXT_BYTES = 1024 };

static pthread_mutex_t error_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_error[TEXT_BYTES];
static char nccl_error_then[TEXT_BYTES]; /* NCCL's last error when ours was kept, to tell which is newer */

static atomic_ulong calls[ARX_CALL_COUNTERS], sums_off_rule;
static atomic_int creations;
static _Atomic(pid_t) creator; /* a forked child inherits the counts, and must not report them */

static const char *nccl_last_error(void) {
  const arx_real_nccl *real = arx_real_if_found();
  return real && real->ncclGetLastError ? real->ncclGetLastError(NULL) : "";
}

/* Keeps `text` for ncclGetLastError. Returns whether it differs from the error before. */
static bool keep(const char *text) {
  pthread_mutex_lock(&error_lock);
  bool is_new = strcmp(text, last_error) != 0;
  snprintf(last_error, sizeof last_error, "%s", text);
  snprintf(nccl_error_then, sizeof nccl_error_then, "%s", nccl_last_error());
  pthread_mutex_unlock(&error_lock);
  return is_new;
}

nccl_result arx_report(nccl_result result, const char *format, ...) {
  char text[TEXT_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (keep(text)) arx_emit(ARX_EVENT(NCCL_CALL_FAILED, .why = text));
  return result;
}

nccl_result arx_report_error(const arx_error *error) {
  return arx_report(arx_to_nccl_result(error->status), "%s", error->text);
}

nccl_result arx_report_kernels(arx_status status) {
  if (status == ARX_ERROR_ARGUMENT)
    return arx_report(NCCL_INVALID_ARGUMENT, "%s", arx_kernels.arx_last_error());
  if (status) keep(arx_kernels.arx_last_error()); /* the library logs a communicator's failure itself */
  return arx_to_nccl_result(status);
}

const char *ncclGetLastError(nccl_comm comm) {
  (void)comm; /* NCCL ignores it too */
  static _Thread_local char text[TEXT_BYTES + sizeof "arx: "];
  const char *theirs = nccl_last_error();
  pthread_mutex_lock(&error_lock);
  bool ours = last_error[0] && !strncmp(theirs, nccl_error_then, sizeof nccl_error_then - 1);
  snprintf(text, sizeof text, "arx: %s", last_error);
  pthread_mutex_unlock(&error_lock);
  return ours ? text : theirs;
}

const char *ncclGetErrorString(nccl_result result) {
  const arx_real_nccl *real = arx_real();
  return real && real->ncclGetErrorString ? real->ncclGetErrorString(result) : ncclGetLastError(NULL);
}

bool arx_strict(void) {
  long strict;
  arx_error unreadable;
  return arx_setting_number(ARX_SET_STRICT, &strict, &unreadable) || strict;
}

nccl_result arx_report_off_rule(arx_off_rule kind, const char *why, bool strict) {
  static atomic_bool warned[ARX_OFF_RULE_COUNT];
  if (strict)
    return arx_report(NCCL_INVALID_USAGE,
                      "a float sum cannot follow arx's rule, and --strict is in force: %s", why);
  atomic_fetch_add_explicit(&sums_off_rule, 1, memory_order_relaxed);
  if (!atomic_exchange(&warned[kind], true)) arx_emit(ARX_EVENT(SUM_OFF_RULE, .why = why));
  return NCCL_SUCCESS;
}

void arx_count_call(arx_call_counter counter) {
  atomic_fetch_add_explicit(&calls[counter], 1, memory_order_relaxed);
}

void arx_count_creations(int change) {
  atomic_fetch_add(&creations, change);
  atomic_store(&creator, getpid());
}

bool arx_is_creating(void) { return atomic_load(&creations) > 0; }

__attribute__((destructor)) static void report_at_exit(void) {
  pid_t pid = atomic_load(&creator);
  if (!pid || pid != getpid()) return;
  arx_emit(ARX_EVENT(CALLS_COUNTED, .all_reduce = calls[ARX_COUNT_ALL_REDUCE],
                     .reduce_scatter = calls[ARX_COUNT_REDUCE_SCATTER],
                     .all_gather = calls[ARX_COUNT_ALL_GATHER], .reduce = calls[ARX_COUNT_REDUCE],
                     .by_nccl = calls[ARX_COUNT_NCCL], .off_rule = sums_off_rule));
}
