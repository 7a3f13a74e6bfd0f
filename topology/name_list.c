#include "topology/name_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FILLER " \t\r\n\"'"

bool arx_name_list_parse(const char *text, arx_name_list *list) {
  memset(list, 0, sizeof *list);
  for (text += strspn(text, FILLER); *text == '^' || *text == '='; text += 1 + strspn(text + 1, FILLER)) {
    if (*text == '^') list->excludes = true;
    if (*text == '=') list->exact = true;
  }
  while (*(text += strspn(text, FILLER ",")) != '\0') {
    size_t length = strcspn(text, FILLER ",:"), whole = strcspn(text, FILLER ",");
    if (length) {
      if (list->count == ARX_LIST_NAMES) return false;
      char *end = NULL;
      long port = text[length] == ':' ? strtol(text + length + 1, &end, 10) : 0;
      snprintf(list->entries[list->count].name, ARX_LIST_NAME_BYTES, "%.*s", (int)length, text);
      list->entries[list->count++].port = end && end != text + length + 1 ? (int)port : ARX_ANY_PORT;
    }
    text += whole;
  }
  return true;
}

bool arx_name_list_entry_matches(const arx_name_list *list, size_t entry, const char *name, int port) {
  const char *wanted = list->entries[entry].name;
  int wanted_port = list->entries[entry].port;
  return !strncmp(name, wanted, strlen(wanted) + list->exact) &&
         (port == ARX_ANY_PORT || wanted_port == ARX_ANY_PORT || port == wanted_port);
}

bool arx_name_list_selects(const arx_name_list *list, const char *name, int port) {
  if (!list->count) return true;
  for (size_t i = 0; i < list->count; i++)
    if (arx_name_list_entry_matches(list, i, name, port)) return !list->excludes;
  return list->excludes;
}
