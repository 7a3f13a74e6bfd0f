#include "net_plugin/interposed.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "nccl/net_abi.h"
#include "topology/map.h"
#include "transport/attributes.h"

/* The stamp says whether the listening rank runs under the interposer. It follows the fabric's part of NCCL's
 * connection handle. */
enum { STAMP_BYTES = 8 };
static const char stamps[2][STAMP_BYTES] = {"plugins", "kernels"};
static_assert(ARX_HANDLE_BYTES + STAMP_BYTES <= NCCL_HANDLE_BYTES, "a handle must fit NCCL's");

/* Each communicator publishes an attribute (transport/attributes.h). Ranks that differ in using the
 * interposer fail at the first communicator that they share, so only the last NEWEST communicators need to
 * keep their attributes. */
enum { INTERPOSED_KIND = 2, NEWEST = 4 };

typedef struct publication {
  const void *context;
  uint64_t comm_id, attribute;
  bool interposed, has_waited_for_lanes;
} publication;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static publication newest[NEWEST];
static unsigned published;

static arx_status refuse(bool interposed, const char *box, arx_error *error) {
  return arx_fail(
      error, ARX_ERROR_USAGE,
      "this rank runs %s arx's interposer, but a rank on %s runs %s it. Start every rank with `arx run`, "
      "and all or none with --plugins-only",
      interposed ? "with" : "without", *box ? box : "another box", interposed ? "without" : "with");
}

void arx_interposed_publish(const void *context, uint64_t comm_id, bool interposed) {
  pthread_mutex_lock(&lock);
  publication *oldest = &newest[published++ % NEWEST];
  arx_attribute_withdraw(oldest->attribute);
  *oldest = (publication){context, comm_id, arx_attribute_publish(INTERPOSED_KIND, comm_id, interposed),
                          interposed};
  pthread_mutex_unlock(&lock);
}

void arx_interposed_withdraw(const void *context) {
  pthread_mutex_lock(&lock);
  for (publication *one = newest; one < newest + NEWEST; one++) {
    if (one->context != context) continue;
    arx_attribute_withdraw(one->attribute);
    *one = (publication){0};
  }
  pthread_mutex_unlock(&lock);
}

arx_status arx_interposed_check_published(const void *context, arx_error *error) {
  publication mine = {0};
  pthread_mutex_lock(&lock);
  for (publication *one = newest; context && one < newest + NEWEST; one++) {
    if (one->context != context) continue;
    mine = *one;
    one->has_waited_for_lanes = true;
  }
  pthread_mutex_unlock(&lock);
  if (!mine.context) return ARX_OK;
  /* The other ranks' attributes come over lanes, so a communicator's first check waits for the lanes to come
   * up. */
  for (int ms = 0; ms < 1000 && !mine.has_waited_for_lanes && !arx_fabric_wait_state().settled; ms++)
    arx_sleep(ARX_MS);
  arx_found_attribute ranks[ARX_MAX_NODES];
  size_t count = arx_attribute_find(INTERPOSED_KIND, mine.comm_id, ranks, ARX_MAX_NODES);
  for (const arx_found_attribute *rank = ranks; rank < ranks + count; rank++) {
    if (rank->value != mine.interposed)
      return refuse(mine.interposed, arx_fabric_reach(rank->node).box, error);
  }
  return ARX_OK;
}

void arx_interposed_stamp_handle(void *handle, bool interposed) {
  memcpy((char *)handle + ARX_HANDLE_BYTES, stamps[interposed], STAMP_BYTES);
}

/* A handle with neither stamp is from another version, and the fabric refuses it. */
arx_status arx_interposed_check_handle(const void *handle, bool interposed, arx_error *error) {
  bool differs = !memcmp((const char *)handle + ARX_HANDLE_BYTES, stamps[!interposed], STAMP_BYTES);
  return differs ? refuse(interposed, "", error) : ARX_OK;
}
