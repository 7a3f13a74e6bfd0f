#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* ---- The backlog: lines for which standard error has had no room ---- */

enum { BACKLOG_LINES = 256, EXIT_WAIT_MS = 1000 };

static pthread_mutex_t backlog_lock = PTHREAD_MUTEX_INITIALIZER;
static char *backlog[BACKLOG_LINES];
static size_t backlog_count, dropped;
static _Atomic pid_t backlog_owner; /* 0 while it is empty; a forked child leaves its parent's alone */

static bool has_room(int fd, int wait_ms) { return poll(&(struct pollfd){fd, POLLOUT}, 1, wait_ms) != 0; }

static void print(const char *prefix, const char *line) {
  fprintf(stderr, "arx %s:%d %s%s\n", arx_box_name(), (int)getpid(), prefix, line);
}

static void add_to_backlog(const char *prefix, const char *line) {
  if (backlog_owner && backlog_owner != getpid()) return;
  pthread_mutex_lock(&backlog_lock);
  if (backlog_count < BACKLOG_LINES && asprintf(&backlog[backlog_count], "%s%s", prefix, line) >= 0)
    backlog_count++;
  else
    dropped++;
  backlog_owner = getpid();
  pthread_mutex_unlock(&backlog_lock);
}

/* Returns whether none of this process's lines is left. */
static bool flush(int wait_ms) {
  if (!backlog_owner || backlog_owner != getpid()) return true;
  pthread_mutex_lock(&backlog_lock);
  while (backlog_count && has_room(STDERR_FILENO, wait_ms)) {
    print("", backlog[0]);
    free(backlog[0]);
    memmove(backlog, backlog + 1, --backlog_count * sizeof *backlog);
  }
  if (!backlog_count && dropped && has_room(STDERR_FILENO, wait_ms)) {
    char line[80];
    snprintf(line, sizeof line, "%zu more lines were dropped while standard error was full", dropped);
    print("warning: ", line);
    dropped = 0;
  }
  if (!backlog_count && !dropped) backlog_owner = 0;
  pthread_mutex_unlock(&backlog_lock);
  return !backlog_owner;
}

void arx_log_flush(void) { flush(0); }

__attribute__((destructor)) static void flush_at_exit(void) { flush(EXIT_WAIT_MS); }

/* ---- Logging ---- */

void arx_log_set_sink(arx_log_sink sink) { atomic_store(&current_sink, sink); }

void arx_log(arx_log_level level, const char *format, ...) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_level);
  char line[2 * ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  /* NCCL's logger writes to either stream, and would wait for it. */
  arx_log_sink sink = atomic_load(&current_sink);
  if (sink && has_room(STDOUT_FILENO, 0) && has_room(STDERR_FILENO, 0) && sink(level, line)) return;
  if (level > most_verbose_shown) return;
  const char *prefix = level == ARX_LOG_WARN ? "warning: " : "";
  if (flush(0) && has_room(STDERR_FILENO, 0))
    print(prefix, line);
  else
    add_to_backlog(prefix, line);
}
