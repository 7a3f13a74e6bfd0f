/* JSON from Jansson, with text that need not be UTF-8. */
#ifndef ARX_CLI_JSON_H
#define ARX_CLI_JSON_H

#include <jansson.h>

/* NULL gives null. A byte that is no part of a character becomes U+FFFD. */
json_t *arx_json_text(const char *text);

/* For an array that a peer filled, which may lack its terminator. */
json_t *arx_json_text_within(const char *text, size_t capacity);
#define ARX_JSON_FIELD(array) arx_json_text_within(array, sizeof(array))

/* Whole numbers are written with no fraction. */
json_t *arx_json_number(double value);

/* Adds a member, and takes `value` over. */
void arx_json_set(json_t *object, const char *name, json_t *value);

/* Writes and frees `value`, with real numbers of so many digits. Returns 0 on success. */
int arx_json_write(json_t *value, int digits, FILE *file);

#endif
