#include "transport/attributes.h"

#include "transport/state.h"

static arx_attribute *with_id(arx_attribute *all, uint64_t id) {
  for (size_t i = 0; i < ARX_MAX_ATTRIBUTES; i++)
    if (all[i].id == id) return &all[i];
  return NULL;
}

uint64_t arx_attribute_publish(uint64_t kind, uint64_t key, uint64_t value) {
  uint64_t id;
  ARX_LOCK_FABRIC(f);
  arx_attribute *unused = f->context.host.random(&id, sizeof id) ? with_id(f->attributes, 0) : NULL;
  if (unused) *unused = (arx_attribute){id | 1, kind, key, value};
  arx_wireup_self_changed(&f->wireup);
  return unused ? id | 1 : 0;
}

static void change(uint64_t id, bool withdraw, uint64_t value) {
  if (!id) return;
  ARX_LOCK_FABRIC(f);
  arx_attribute *own = with_id(f->attributes, id);
  if (own) *own = withdraw ? (arx_attribute){0} : (arx_attribute){id, own->kind, own->key, value};
  arx_wireup_self_changed(&f->wireup);
}

void arx_attribute_update(uint64_t id, uint64_t value) { change(id, false, value); }

void arx_attribute_withdraw(uint64_t id) { change(id, true, 0); }

size_t arx_attribute_find(uint64_t kind, uint64_t key, arx_found_attribute *found, size_t capacity) {
  ARX_LOCK_FABRIC(f);
  const arx_map *map = &f->wireup.map;
  size_t count = 0;
  for (int i = 0; i < map->count; i++) {
    const arx_node *node = &map->nodes[i];
    for (const arx_attribute *a = node->attributes; a < node->attributes + ARX_MAX_ATTRIBUTES; a++) {
      if (!a->id || a->kind != kind || a->key != key || count == capacity) continue;
      int hops = i ? arx_route_to(&f->wireup, node->id)->paths[0].hops : 0;
      found[count++] =
          (arx_found_attribute){a->id, a->value, node->id, node->version, hops, map->liveness[i] <= ARX_GONE};
    }
  }
  return count;
}

uint64_t arx_attribute_read(uint64_t node, uint64_t id, uint64_t *value) {
  ARX_LOCK_FABRIC(f);
  int index = arx_map_find(&f->wireup.map, node);
  arx_node *record = index == ARX_NO_NODE ? NULL : &f->wireup.map.nodes[index];
  const arx_attribute *found = record ? with_id(record->attributes, id) : NULL;
  if (found) *value = found->value;
  return record ? record->version : 0;
}
