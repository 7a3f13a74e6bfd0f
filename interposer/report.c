#include "interposer/report.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/settings.h"
#include "interposer/events.def"
#include "interposer/libraries.h"
#include "interposer/real.h"

enum { TEXT_BYTES = 1024 };

static pthread_mutex_t error_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_error[TEXT_BYTES];
/* NCCL's last error when `last_error` was set. If NCCL's has changed since, it is the newer of the two. */
static char nccl_error_then[TEXT_BYTES];

static const char *nccl_last_error(void) {
  const arx_real_nccl *real = arx_real_if_found();
  return real && real->ncclGetLastError ? real->ncclGetLastError(NULL) : "";
}

/* Keeps `text` for ncclGetLastError. Returns whether it differs from the previous error. */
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
  if (status) keep(arx_kernels.arx_last_error()); /* libarx.so has logged the failure already */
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
