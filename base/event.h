/* Typed events: what arx tells the user while it runs. The log shows an event's text; programs and tests
 * recognize the event by its name.
 *
 * Each layer declares its events in its own events.def, which its code includes like a header. */
#ifndef ARX_BASE_EVENT_H
#define ARX_BASE_EVENT_H

#include <inttypes.h>
#include <string.h>

#include "base/log.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_event {
  const char *name;
  arx_log_level level;
  char text[2 * ARX_ERROR_BYTES];
} arx_event;

/* A row of an events.def: ARX_DECLARE_EVENT(ID, level, (fields), format, argument...). The level and the
 * arguments read the fields from `e`. The macro also declares the event's name, ARX_EVENT_ID. */
#define ARX_UNWRAP(...) __VA_ARGS__
#define ARX_DECLARE_EVENT(id, its_level, fields, ...)                                  \
  static const char ARX_EVENT_##id[] = #id;                                            \
  struct arx_fields_##id {                                                             \
    ARX_UNWRAP fields                                                                  \
  };                                                                                   \
  static inline arx_event *arx_make_##id(arx_event *event, struct arx_fields_##id e) { \
    event->name = ARX_EVENT_##id;                                                      \
    event->level = (its_level);                                                        \
    arx_append(event->text, sizeof event->text, __VA_ARGS__);                          \
    (void)e;                                                                           \
    return event;                                                                      \
  }

/* Builds an event, as in arx_emit(ARX_EVENT(PORT_SILENT, .device = name)). */
#define ARX_EVENT(id, ...) arx_make_##id(&(arx_event){0}, (struct arx_fields_##id){__VA_ARGS__})

/* Tests an event's name, as in arx_event_is(event, ARX_EVENT_PORT_SILENT). */
static inline bool arx_event_is(const arx_event *event, const char *name) {
  return !strcmp(event->name, name);
}

void arx_emit(const arx_event *event);

/* Sends later events to `handler` instead of the log. The handler runs on the thread that emits the event,
 * which may hold the fabric's lock. */
void arx_event_set_handler(void (*handler)(const arx_event *event));

/* Returns one of this process's first 64 different warnings, oldest first, or NULL past the last. */
const arx_event *arx_warning(size_t index);

#ifdef __cplusplus
}
#endif
#endif
