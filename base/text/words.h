/* Names, numbers and sizes, as people and spreadsheets write them. */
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

/* The position of `name` in `names`, or -1. */
int arx_find_name(const char *const *names, const char *name);

/* Such as 4096, 4096.0 or 1,048,576. It refuses 4.096, which could be meant two ways. */
bool arx_parse_whole(const char *text, uint64_t *value);

/* A whole number of bytes, or of K, M or G (also written KiB or KB), which are powers of 1024. */
bool arx_parse_size(const char *text, uint64_t *bytes);

/* What the numbers of one file showed. "1,234" is ambiguous, unless another's comma can only be decimal. */
typedef struct arx_commas {
  bool ambiguous, decimal;
} arx_commas;

/* A number from 0, with a decimal point or a decimal comma. No text at all is 0. */
bool arx_parse_decimal(const char *text, double *value, arx_commas *seen);

/* In the largest unit that is exact, such as "64KiB". Returns `text`. */
const char *arx_size_text(uint64_t bytes, char text[ARX_SIZE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
