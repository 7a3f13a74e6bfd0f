/* An error's status and message. The code that knows the cause fills it in, and a caller reports it. */
#ifndef ARX_BASE_ERROR_H
#define ARX_BASE_ERROR_H

#include <arx/status.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ARX_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { ARX_ERROR_BYTES = 768, ARX_BOX_BYTES = 72 /* for a box's name; a host name has at most 64 */ };

typedef struct arx_error {
  arx_status status;
  char text[ARX_ERROR_BYTES];
} arx_error;

/* Fills `error` and returns `status`. */
arx_status arx_fail(arx_error *error, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Adds to the string in `text`, cutting it short where `capacity` ends. */
void arx_append(char *text, size_t capacity, const char *format, ...) ARX_PRINTF(3);

/* Copies a name. If it is too long, "..." replaces its middle: boxes' names tend to differ at one end. */
void arx_shorten(char *copy, size_t capacity, const char *name);

/* Makes text from a peer safe to print: terminates it, and replaces control characters with '?'. */
void arx_clean_name(char *name, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
