/* Turns bytes of a known encoding into UTF-8. */
#ifndef ARX_BASE_TEXT_UTF8_H
#define ARX_BASE_TEXT_UTF8_H

#include <stddef.h>

/* `encoding` is a name that iconv knows, and `unit` is the size of its code units. Each invalid unit becomes
 * U+FFFD. `*length` is the size of `bytes` on entry, and of the result on return. Returns a string that the
 * caller frees, or NULL when memory runs out. */
char *arx_to_utf8(const char *encoding, size_t unit, const char *bytes, size_t *length);

#endif
