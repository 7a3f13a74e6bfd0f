#include "base/text/utf8.h"

#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

char *arx_to_utf8(const char *encoding, size_t unit, const char *bytes, size_t *length) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return NULL;
  size_t left = *length - *length % unit, room = 3 * left;
  char *text = calloc(room + 1, 1), *from = (char *)bytes, *to = text;
  while (text && iconv(converter, &from, &left, &to, &room) == (size_t)-1) {
    to = stpcpy(to, "\xef\xbf\xbd");
    from += unit, left -= unit, room -= 3;
  }
  iconv_close(converter);
  if (text) *length = (size_t)(to - text);
  return text;
}
