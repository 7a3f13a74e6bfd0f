#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/settings.h"

static _Atomic(arx_log_sink) current_sink;
static arx_log_level most_verbose_shown = ARX_LOG_NOTICE;
static char box_name[ARX_BOX_BYTES];

static void read_level(void) {
  char debug[ARX_SETTING_BYTES];
  long level;
  arx_error reported_by_check; /* ignored: arx_settings_check reports an invalid ARX_LOG */
  if (arx_setting_text(ARX_SET_NCCL_DEBUG, debug) &&
      (!strcasecmp(debug, "info") || !strcasecmp(debug, "trace")))
    most_verbose_shown = ARX_LOG_INFO;
  if (arx_setting_is_set(ARX_SET_LOG) && !arx_setting_number(ARX_SET_LOG, &level, &reported_by_check))
    most_verbose_shown = (arx_log_level)level;
}

static void read_box_name(void) {
  char name[ARX_SETTING_BYTES] = "";
  if (!arx_setting_text(ARX_SET_NCCL_HOSTID, name)) gethostname(name, sizeof name - 1);
  arx_shorten(box_name, sizeof box_name, name);
}

const char *arx_box_name(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_box_name);
  return box_name;
}

void arx_log_set_sink(arx_log_sink sink) { atomic_store(&current_sink, sink); }

void arx_log(arx_log_level level, const char *format, ...) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_level);
  const char *box = arx_box_name();
  char line[2 * ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  arx_log_sink sink = atomic_load(&current_sink);
  if ((sink && sink(level, line)) || level > most_verbose_shown) return;
  fprintf(stderr, "arx %s:%d %s%s\n", box, (int)getpid(), level == ARX_LOG_WARN ? "warning: " : "", line);
}
