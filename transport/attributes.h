/* Attributes: small values that a node publishes to all others, in its link-state record (topology/map.h).
 *
 * The transport does not read the values. Publishers agree on a `kind` for each use, and choose the keys;
 * several attributes, even of one node, may have the same kind and key. A change is flooded at once, but
 * nobody is told when it has arrived. Any thread may call these functions, and none blocks. */
#ifndef ARX_TRANSPORT_ATTRIBUTES_H
#define ARX_TRANSPORT_ATTRIBUTES_H

#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the attribute's id, which is random and odd; or 0 if this node has ARX_MAX_ATTRIBUTES already. */
uint64_t arx_attribute_publish(uint64_t kind, uint64_t key, uint64_t value);

/* Change or remove one of this node's attributes. Both functions ignore an id of 0. */
void arx_attribute_update(uint64_t id, uint64_t value);
void arx_attribute_withdraw(uint64_t id);

typedef struct arx_found_attribute {
  uint64_t id, value;
  uint64_t node, version; /* its publisher, and the version of that node's record in which it was found */
  int hops;               /* to the publisher; 0 if that is this node, or if no route leads there */
  bool gone;              /* the publisher is cut off, and may have ended; it is forgotten after 10 s */
} arx_found_attribute;

/* Finds the attributes with this kind and key on every node, and returns how many it wrote. This node's own
 * changes show only once the progress thread has flooded them. */
size_t arx_attribute_find(uint64_t kind, uint64_t key, arx_found_attribute *found, size_t capacity);

/* Returns the version of the node's record, or 0 if the node is not on the map. Sets `*value` only if that
 * record has the attribute. */
uint64_t arx_attribute_read(uint64_t node, uint64_t id, uint64_t *value);

#ifdef __cplusplus
}
#endif
#endif
