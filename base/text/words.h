/* Names, numbers and sizes, as people type them. */
#ifndef ARX_BASE_TEXT_WORDS_H
#define ARX_BASE_TEXT_WORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_SIZE_BYTES = 32 };

/* Whether two names are equal but for letter case, spaces, hyphens and underscores. */
bool arx_same_name(const char *a, const char *b);

/* The position of `name` in the NULL-terminated `names`, compared by arx_same_name, or -1. */
int arx_find_name(const char *const *names, const char *name);

/* Reads a number of decimal digits and nothing else, up to INT64_MAX. */
bool arx_parse_whole(const char *text, uint64_t *value);

/* Reads such a number with an optional unit: B, or K, M or G (also KiB or KB), which are powers of 1024. */
bool arx_parse_size(const char *text, uint64_t *bytes);

/* Writes a size in the largest unit that keeps it exact, such as "64KiB". Returns `text`. */
const char *arx_size_text(uint64_t bytes, char text[ARX_SIZE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
