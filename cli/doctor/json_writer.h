/* Writes JSON to standard output. `key` is NULL inside an array and at the top. */
#ifndef ARX_CLI_DOCTOR_JSON_WRITER_H
#define ARX_CLI_DOCTOR_JSON_WRITER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct json_writer {
  int depth;
  bool has_member;
} json_writer;

void json_open(json_writer *json, const char *key, char bracket);
void json_close(json_writer *json, char bracket);

/* NULL gives null. A byte that is no part of valid UTF-8 becomes U+FFFD. */
void json_text(json_writer *json, const char *key, const char *text);
void json_integer(json_writer *json, const char *key, uint64_t number);
void json_real(json_writer *json, const char *key, double number);
void json_flag(json_writer *json, const char *key, bool flag);

#endif
