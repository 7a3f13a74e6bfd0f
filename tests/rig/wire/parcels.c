#include "tests/rig/wire/parcels.h"

#include "tests/rig/wire/copy.h"
#include "tests/rig/wire/regions.h"

static uint32_t label(uint32_t sender, parcel_phase phase) { return sender << 2 | phase; }
static uint32_t sender_of(uint32_t text) { return text >> 2; }
static parcel_phase phase_of(uint32_t text) { return text & 3; }
static bool is_under_way(uint32_t text) {
  return phase_of(text) == PARCEL_HANDED || phase_of(text) == PARCEL_TAKEN;
}

bool parcel_hand(endpoint *host, uint32_t sender, uint32_t key, uint64_t address, int access,
                 const struct iovec *pieces, int count) {
  parcel *p = &host->inbox;
  if (is_under_way(p->label)) return false;
  p->key = key;
  p->address = address;
  p->access = access;
  p->bytes = (uint32_t)copy_pieces(p->data, pieces, count, false);
  atomic_store_explicit(&p->label, label(sender, PARCEL_HANDED), memory_order_release);
  return true;
}

parcel_phase parcel_track(endpoint *host, uint32_t sender, bool overdue) {
  uint32_t text = host->inbox.label;
  if (overdue && text == label(sender, PARCEL_HANDED) &&
      atomic_compare_exchange_strong(&host->inbox.label, &text, label(sender, PARCEL_RETURNED)))
    return PARCEL_RETURNED;
  return sender_of(text) == sender ? phase_of(text) : PARCEL_RETURNED;
}

bool parcel_unpack(endpoint *own) {
  parcel *p = &own->inbox;
  uint32_t text = p->label, sender = sender_of(text);
  if (phase_of(text) != PARCEL_HANDED ||
      !atomic_compare_exchange_strong(&p->label, &text, label(sender, PARCEL_TAKEN)))
    return false;
  /* The sender checked this, but the owner may have taken its memory back since. */
  bool welcome = is_receiving(own) && own->path.peer == sender &&
                 region_covers(own->pd, p->key, p->address, p->bytes, p->access);
  if (welcome) copy_bytes((char *)p->address, p->data, p->bytes);
  p->label = label(sender, welcome ? PARCEL_LANDED : PARCEL_RETURNED);
  return true;
}

void parcel_clear(endpoint *own) {
  if (is_under_way(own->inbox.label)) own->inbox.label = label(0, PARCEL_RETURNED);
}
