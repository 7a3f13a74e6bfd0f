/* Attributes: small values that a node publishes to all others, with its link-state record.
 *
 * The transport does not read them. Publishers agree on a `kind` for each use, and choose the keys; several
 * attributes, even of one node, may have the same kind and key. A change is flooded at once, but nobody is
 * told when it has arrived. Any thread may call these, and none blocks. */
#ifndef ARX_TRANSPORT_ATTRIBUTES_H
#define ARX_TRANSPORT_ATTRIBUTES_H

#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the attribute's id, which is random and odd; or 0 if this node has ARX_MAX_ATTRIBUTES already. */
uint64_t arx_attribute_publish(uint64_t kind, uint64_t key, uint64_t value);

/* For one of this node's attributes. Both ignore an id of 0. */
void arx_attribute_update(uint64_t id, uint64_t value);
void arx_attribute_withdraw(uint64_t id);

typedef struct arx_found_attribute {
  uint64_t id, value;
  uint64_t node, version; /* its publisher, and the version of that node's record in which it was found */
  int hops;               /* to that node; 0 for this one, and if there is no route */
  bool gone;              /* no lanes lead to that node, which may have ended; it is forgotten after 10 s */
} arx_found_attribute;

/* Looks on every node of the map, this one included, where a change shows once the progress thread has
 * flooded it. Returns how many it wrote. */
size_t arx_attribute_find(uint64_t kind, uint64_t key, arx_found_attribute *found, size_t capacity);

/* Returns the version of the node's record, or 0 if the node is not on the map. Sets `*value` only if that
 * record has the attribute. */
uint64_t arx_attribute_read(uint64_t node, uint64_t id, uint64_t *value);

#ifdef __cplusplus
}
#endif
#endif
