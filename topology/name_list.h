/* NCCL's syntax for choosing devices and interfaces: [^][=]name[:port],... Each name is a prefix, or after
 * "=" a whole name. After "^", the list excludes what it matches. */
#ifndef ARX_TOPOLOGY_NAME_LIST_H
#define ARX_TOPOLOGY_NAME_LIST_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_LIST_NAMES = 32, ARX_LIST_NAME_BYTES = 64, ARX_ANY_PORT = -1 };

typedef struct arx_name_list {
  bool excludes, exact;
  size_t count;
  struct {
    char name[ARX_LIST_NAME_BYTES];
    int port;
  } entries[ARX_LIST_NAMES];
} arx_name_list;

/* Spaces, quotes and empty entries are skipped. Returns false when there are too many names. */
bool arx_name_list_parse(const char *text, arx_name_list *list);

bool arx_name_list_entry_matches(const arx_name_list *list, size_t entry, const char *name, int port);

/* An empty list selects everything. */
bool arx_name_list_selects(const arx_name_list *list, const char *name, int port);

#ifdef __cplusplus
}
#endif
#endif
