/* Gives every member every other member's outcome, so that each box's file covers the whole cluster. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text/words.h"
#include "cli/bug_report/bug_report.h"

#define KEY UINT64_C(0x74726f706572) /* "report" */
#define POLL_EVERY (5 * ARX_MS)
enum { MAX_BYTES = 1 << 20 }; /* of one member's value. A doctor's report on 16 boxes is far smaller */

static bool read_number(const char *name, uint64_t limit, uint64_t *value) {
  const char *text = getenv(name);
  return text && arx_parse_whole(text, value) && *value < limit;
}

static arx_status admit(cluster_star *star, arx_endpoint head, arx_error *error) {
  cluster_listener listener = {head};
  cluster_greeting got;
  if ((listener.fd = cluster_listen(&listener.at)) < 0)
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot listen on TCP port %d: %m", ntohs(head.v4.sin_port));
  while (cluster_star_missing(star) != CLUSTER_NOBODY) {
    int fd = cluster_accept(&listener, &got);
    if (fd < 0)
      arx_sleep(POLL_EVERY);
    else if (got.key == KEY && got.from && got.from < star->size && star->sockets[got.from] < 0)
      star->sockets[got.from] = fd;
    else
      cluster_close(&fd);
  }
  cluster_close(&listener.fd);
  cluster_star_send(star, "", 1);
  return ARX_OK;
}

arx_status bug_report_connect(int boxes, cluster_star *star, arx_error *error) {
  const char *address = getenv("MASTER_ADDR");
  arx_endpoint head = {.v4 = {AF_INET}};
  uint64_t rank, port;
  if (!read_number("RANK", (uint64_t)boxes, &rank) || !read_number("MASTER_PORT", UINT16_MAX, &port) ||
      !address || !inet_aton(address, &head.v4.sin_addr))
    return arx_fail(error, ARX_ERROR_USAGE, "--member is for arx's own use; leave it out");
  head.v4.sin_port = htons((uint16_t)port);
  *star = cluster_star_new(boxes, (int)rank, 0, KEY);
  if (!rank) return admit(star, head, error);
  while (cluster_star_join(star, &head, &(char){0}, 1) != CLUSTER_DONE) arx_sleep(POLL_EVERY);
  return ARX_OK;
}

json_t *bug_report_gather(const cluster_star *star, const json_t *mine) {
  const uint64_t never = arx_now() + 86400 * ARX_SECOND;
  uint64_t sizes[CLUSTER_MAX_MEMBERS] = {0}, slot = 1;
  sizes[star->self] = json_dumpb(mine, NULL, 0, JSON_COMPACT);
  if (cluster_star_gather(star, sizes, sizeof *sizes, never) != CLUSTER_NOBODY) return NULL;
  for (int rank = 0; rank < star->size; rank++) slot = MAX(slot, sizes[rank] = MIN(sizes[rank], MAX_BYTES));
  char *texts = calloc((size_t)star->size, slot);
  if (!texts) return NULL;
  json_dumpb(mine, texts + slot * star->self, slot, JSON_COMPACT);
  json_t *all = cluster_star_gather(star, texts, slot, never) == CLUSTER_NOBODY ? json_array() : NULL;
  for (int rank = 0; all && rank < star->size; rank++) {
    json_t *value = json_loadb(texts + slot * rank, sizes[rank], 0, NULL);
    json_array_append_new(all, value
                                   ? value
                                   : json_pack("{so si ss sn}", "box", json_sprintf("rank %d", rank),
                                               "status", 1, "error", "its outcome cannot be read", "result"));
  }
  free(texts);
  return all;
}
