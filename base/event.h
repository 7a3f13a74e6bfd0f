/* What happens, as the typed events that events.def declares. The log shows their words; programs and tests
 * read their kinds and fields. */
#ifndef ARX_BASE_EVENT_H
#define ARX_BASE_EVENT_H

#include <stdint.h>

#include "base/log.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum arx_event_kind {
#define EVENT(id, ...) ARX_EVENT_##id,
#include "base/events.def"
#undef EVENT
} arx_event_kind;

#define ARX_UNWRAP(...) __VA_ARGS__
#define EVENT(id, level, fields, ...) \
  struct arx_event_##id {             \
    ARX_UNWRAP fields                 \
  };
#include "base/events.def"
#undef EVENT

/* Its strings last only as long as the call that it is passed to. */
typedef struct arx_event {
  arx_event_kind kind;
  union {
#define EVENT(id, ...) struct arx_event_##id id;
#include "base/events.def"
#undef EVENT
  } as;
} arx_event;

/* As in arx_emit(ARX_EVENT(PORT_SILENT, .device = name)). */
#define ARX_EVENT(id, ...) (&(arx_event){ARX_EVENT_##id, {.id = {__VA_ARGS__}}})

typedef struct arx_event_text {
  arx_event_kind kind;
  arx_log_level level;
  char words[2 * ARX_ERROR_BYTES];
} arx_event_text;

arx_event_text arx_event_describe(const arx_event *event);
void arx_emit(const arx_event *event);

/* Events go to the handler in place of the log. It runs on any thread, maybe under the fabric's lock. */
void arx_event_set_handler(void (*handler)(const arx_event *event));

/* This process's first 64 different warnings, oldest first. NULL past the last. */
const arx_event_text *arx_warning(size_t index);

#ifdef __cplusplus
}
#endif
#endif
