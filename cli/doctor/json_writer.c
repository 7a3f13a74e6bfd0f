#include "cli/doctor/json_writer.h"

#include <inttypes.h>
#include <stdio.h>

/* The length of the UTF-8 sequence of two or more bytes at `at`; 0 if it is not one. */
static int sequence_length(const unsigned char *at) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  int length = (at[0] >= 0xc0) * 2 + (at[0] >= 0xe0) + (at[0] >= 0xf0);
  if (!length || at[0] >= 0xf8) return 0;
  uint32_t point = at[0] & (0x7fU >> length);
  for (int i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (at[i] & 0x3f);
  }
  return point >= least[length] && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff) ? length : 0;
}

static void quote(const char *text) {
  putchar('"');
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    int length = *at < 0x80 ? 1 : sequence_length(at);
    if (*at == '"' || *at == '\\')
      printf("\\%c", *at);
    else if (*at < ' ' || !length)
      printf("\\u%04x", length ? *at : 0xfffd);
    else
      fwrite(at, 1, length, stdout);
    if (length) at += length - 1;
  }
  putchar('"');
}

static void begin_member(json_writer *json, const char *key) {
  if (json->depth) printf("%s\n%*s", json->has_member ? "," : "", 2 * json->depth, "");
  json->has_member = true;
  if (!key) return;
  quote(key);
  fputs(": ", stdout);
}

void json_open(json_writer *json, const char *key, char bracket) {
  begin_member(json, key);
  putchar(bracket);
  json->depth++;
  json->has_member = false;
}

void json_close(json_writer *json, char bracket) {
  json->depth--;
  if (json->has_member) printf("\n%*s", 2 * json->depth, "");
  printf("%c%s", bracket, json->depth ? "" : "\n");
  json->has_member = true;
}

void json_text(json_writer *json, const char *key, const char *text) {
  begin_member(json, key);
  if (text)
    quote(text);
  else
    fputs("null", stdout);
}

void json_integer(json_writer *json, const char *key, uint64_t number) {
  begin_member(json, key);
  printf("%" PRIu64, number);
}

void json_real(json_writer *json, const char *key, double number) {
  begin_member(json, key);
  printf("%.5g", number);
}

void json_flag(json_writer *json, const char *key, bool flag) {
  begin_member(json, key);
  fputs(flag ? "true" : "false", stdout);
}
