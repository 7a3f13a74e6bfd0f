/* arx_emit_once neither floods the log nor falls silent for good. */
#include <stdio.h>

#include "transport/common/context.h"

static int emitted, failures;

static void count(const arx_event *event) {
  (void)event;
  emitted++;
}

/* Offers the texts numbered `first` to `end` - 1. */
static void expect_emitted(arx_context *c, int first, int end, int expected) {
  emitted = 0;
  for (int limit = first; limit < end; limit++) arx_emit_once(c, ARX_EVENT(TOO_MANY_LANES, .limit = limit));
  if (emitted == expected) return;
  printf("of texts %d to %d, %d were emitted, not %d\n", first, end - 1, emitted, expected);
  failures++;
}

int main(void) {
  static arx_context c = {.now = ARX_SECOND};
  arx_event_set_handler(count);
  expect_emitted(&c, 0, 10, 10);
  c.now += 2 * ARX_ONCE_EVENTS_PAUSE;
  expect_emitted(&c, 0, 10, 0);
  expect_emitted(&c, 10, 1000, ARX_MAX_ONCE_EVENTS - 10);
  c.now += ARX_ONCE_EVENTS_PAUSE - 1;
  expect_emitted(&c, 1000, 1010, 0);
  c.now++;
  expect_emitted(&c, 1000, 1010, 10);
  expect_emitted(&c, 1000, 1010, 0);
  return failures;
}
