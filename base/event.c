#include "base/event.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { WARNINGS_KEPT = 64 };

static void (*_Atomic host_handler)(const arx_event *);

/* An entry never changes once `warning_count` covers it. The lock is among writers. */
static pthread_mutex_t warning_lock = PTHREAD_MUTEX_INITIALIZER;
static arx_event_text warnings[WARNINGS_KEPT];
static atomic_size_t warning_count;

arx_event_text arx_event_describe(const arx_event *event) {
  arx_event_text text = {event->kind};
  switch (event->kind) {
#define EVENT(id, its_level, fields, ...)                           \
  case ARX_EVENT_##id: {                                            \
    __attribute__((unused)) struct arx_event_##id e = event->as.id; \
    text.level = (its_level);                                       \
    arx_append(text.words, sizeof text.words, __VA_ARGS__);         \
    break;                                                          \
  }
#include "base/events.def"
  }
  return text;
}

static void keep(const arx_event_text *warning) {
  pthread_mutex_lock(&warning_lock);
  size_t count = warning_count, i = 0;
  while (i < count && strcmp(warnings[i].words, warning->words) != 0) i++;
  if (i == count && count < WARNINGS_KEPT) {
    warnings[count] = *warning;
    warning_count = count + 1;
  }
  pthread_mutex_unlock(&warning_lock);
}

const arx_event_text *arx_warning(size_t index) { return index < warning_count ? &warnings[index] : NULL; }

void arx_event_set_handler(void (*handler)(const arx_event *event)) { host_handler = handler; }

void arx_emit(const arx_event *event) {
  void (*handler)(const arx_event *) = host_handler;
  arx_event_text text = arx_event_describe(event);
  if (text.level == ARX_LOG_WARN) keep(&text);
  if (handler)
    handler(event);
  else
    arx_log(text.level, "%s", text.words);
}
