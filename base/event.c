#include "base/event.h"

#include <pthread.h>
#include <stdatomic.h>

enum { WARNINGS_KEPT = 64 };

static void (*_Atomic event_handler)(const arx_event *);

/* Only writers take the lock: an entry never changes once `warning_count` covers it. */
static pthread_mutex_t warning_lock = PTHREAD_MUTEX_INITIALIZER;
static arx_event warnings[WARNINGS_KEPT];
static atomic_size_t warning_count;

static void keep(const arx_event *warning) {
  pthread_mutex_lock(&warning_lock);
  size_t count = warning_count, i = 0;
  while (i < count && strcmp(warnings[i].text, warning->text) != 0) i++;
  if (i == count && count < WARNINGS_KEPT) {
    warnings[count] = *warning;
    warning_count = count + 1;
  }
  pthread_mutex_unlock(&warning_lock);
}

const arx_event *arx_warning(size_t index) { return index < warning_count ? &warnings[index] : NULL; }

void arx_event_set_handler(void (*handler)(const arx_event *event)) { event_handler = handler; }

void arx_emit(const arx_event *event) {
  void (*handler)(const arx_event *) = event_handler;
  if (event->level == ARX_LOG_WARN) keep(event);
  if (handler)
    handler(event);
  else
    arx_log(event->level, "%s", event->text);
}
