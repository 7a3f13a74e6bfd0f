#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER(id, name, default_value, min, max, help) \
  {name, default_value, help, ARX_KIND_NUMBER, min, max, NULL},
#define FLAG(id, name, help) {name, "0", help, ARX_KIND_FLAG, 0, 1, "0|1|false|true|no|yes|off|on"},
#define CHOICE(id, name, default_value, choices, help) \
  {name, default_value, help, ARX_KIND_CHOICE, 0, 0, choices},
#define TEXT(id, name, help) {name, "", help, ARX_KIND_TEXT, 0, 0, NULL},
static const arx_setting_row table[ARX_SETTING_COUNT] = {
#include "base/settings.def"
};

const arx_setting_row *arx_setting_describe(arx_setting id) { return &table[id]; }

bool arx_setting_is_of_nccl(arx_setting id) { return !strncmp(table[id].name, "NCCL_", strlen("NCCL_")); }

void arx_setting_trim(const char *raw, char value[ARX_SETTING_BYTES]) {
  size_t length = strlen(raw);
  for (;;) {
    while (length && isspace((unsigned char)raw[0])) raw++, length--;
    while (length && isspace((unsigned char)raw[length - 1])) length--;
    if (length < 2 || (raw[0] != '"' && raw[0] != '\'') || raw[length - 1] != raw[0]) break;
    raw++, length -= 2;
  }
  snprintf(value, ARX_SETTING_BYTES, "%.*s", (int)length, raw);
}

static bool read_text(arx_setting id, char value[ARX_SETTING_BYTES]) {
  const char *raw = getenv(table[id].name);
  arx_setting_trim(raw ? raw : "", value);
  if (value[0]) return true;
  arx_setting_trim(table[id].default_value, value);
  return false;
}

bool arx_setting_is_set(arx_setting id) {
  char value[ARX_SETTING_BYTES];
  return read_text(id, value);
}

static long position_of(const char *word, const char *choices) {
  for (long position = 0; *choices; position++) {
    size_t length = strcspn(choices, "|");
    if (length == strlen(word) && !strncasecmp(word, choices, length)) return position;
    choices += length + (choices[length] == '|');
  }
  return -1;
}

static arx_status parse(const arx_setting_row *row, const char *text, long *value, arx_error *error) {
  if (row->choices) {
    long position = position_of(text, row->choices);
    if (position < 0)
      return arx_fail(error, ARX_ERROR_USAGE, "%s is \"%s\"; set it to one of %s", row->name, text,
                      row->choices);
    *value = row->kind == ARX_KIND_FLAG ? position % 2 : position; /* a flag's choices alternate: off, on */
    return ARX_OK;
  }
  char *end;
  errno = 0;
  long number = strtol(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
  if (errno || end == text || *end || number < row->min || number > row->max)
    return arx_fail(error, ARX_ERROR_USAGE, "%s is \"%s\"; set it to a whole number from %ld to %ld",
                    row->name, text, row->min, row->max);
  *value = number;
  return ARX_OK;
}

bool arx_setting_is_valid(arx_setting id) {
  char text[ARX_SETTING_BYTES];
  long value;
  arx_error error;
  read_text(id, text);
  return !parse(&table[id], text, &value, &error);
}

/* Reads a setting as NCCL does: takes the number at the start of the value, and never fails. */
static long as_nccl_reads(arx_setting id) {
  const arx_setting_row *row = &table[id];
  char text[ARX_SETTING_BYTES], *end;
  read_text(id, text);
  const long number = strtol(text, &end, 0);
  if (row->kind == ARX_KIND_FLAG) return number != 0;
  const bool is_usable = end != text && number >= row->min && number <= row->max;
  return is_usable ? number : strtol(row->default_value, NULL, 10);
}

/* How long NCCL waits for a packet, with retries. A verbs timeout of N is 4.096 us x 2^N; 0 is for ever. */
static double packet_wait_s(void) {
  const long power = as_nccl_reads(ARX_SET_NCCL_IB_TIMEOUT);
  if (power == 0 || power > 31) return INFINITY;
  return (double)as_nccl_reads(ARX_SET_NCCL_IB_RETRY_CNT) * 4.096e-6 * (double)(1L << power);
}

/* How long NCCL tries to connect a socket. Its Nth retry follows a sleep of N x RETRY_SLEEP_MSEC. */
static double connection_wait_s(void) {
  double tries = (double)as_nccl_reads(ARX_SET_NCCL_SOCKET_RETRY_CNT);
  return tries * (tries + 1) / 2 * (double)as_nccl_reads(ARX_SET_NCCL_SOCKET_RETRY_SLEEP) / 1000;
}

long arx_nccl_wait_s(arx_setting id) {
  bool is_packet_limit = id == ARX_SET_NCCL_IB_TIMEOUT || id == ARX_SET_NCCL_IB_RETRY_CNT;
  bool is_connection_limit = id == ARX_SET_NCCL_SOCKET_RETRY_CNT || id == ARX_SET_NCCL_SOCKET_RETRY_SLEEP;
  if (!(is_packet_limit || is_connection_limit) || !arx_setting_is_set(id)) return -1;
  double seconds = is_packet_limit ? packet_wait_s() : connection_wait_s();
  long max = table[ARX_SET_TIMEOUT_S].max;
  return seconds < (double)max ? (long)seconds + ((double)(long)seconds < seconds) : max; /* rounds up */
}

/* If the user has not set ARX_TIMEOUT_S, its default grows to the longest time limit given to NCCL. */
bool arx_setting_text(arx_setting id, char value[ARX_SETTING_BYTES]) {
  if (read_text(id, value)) return true;
  for (arx_setting other = 0; id == ARX_SET_TIMEOUT_S && other < ARX_SETTING_COUNT; other++) {
    long asked = arx_nccl_wait_s(other);
    if (asked > strtol(value, NULL, 10)) snprintf(value, ARX_SETTING_BYTES, "%ld", asked);
  }
  return false;
}

arx_status arx_setting_number(arx_setting id, long *value, arx_error *error) {
  char text[ARX_SETTING_BYTES];
  arx_setting_text(id, text);
  if (!arx_setting_is_of_nccl(id) || arx_setting_is_valid(id)) return parse(&table[id], text, value, error);
  *value = as_nccl_reads(id);
  return ARX_OK;
}
