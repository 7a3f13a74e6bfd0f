/* How the processes of a job tell their box's `arx run --boxes` what only they know. The launcher has an
 * abstract Unix socket. A variable gives its name, and a key without which it ignores a message. */
#ifndef ARX_BASE_LAUNCHER_H
#define ARX_BASE_LAUNCHER_H

#include <stdbool.h>

#include "base/error.h"

typedef enum arx_launcher_news {
  ARX_NEWS_NONE,
  ARX_NEWS_SERVER,  /* a server has started */
  ARX_NEWS_REFUSAL, /* a framework cannot be part of the job, which therefore ends */
  ARX_NEWS_FAULT    /* a rank has failed; if the job then fails, this was the cause */
} arx_launcher_news;

/* Never blocks, and does nothing outside `arx run --boxes`. Any thread may call it. */
void arx_tell_launcher(arx_launcher_news news, const char *text);

enum { ARX_LAUNCHER_KEY_BYTES = 33 }; /* 32 hex digits; the socket's name has the first half */

typedef struct arx_launcher_inbox {
  int fd;
  char key[ARX_LAUNCHER_KEY_BYTES];
} arx_launcher_inbox;

/* Opens the socket, and sets the variable. On failure, errno gives the cause. */
bool arx_launcher_open(arx_launcher_inbox *inbox);

/* Returns the next message's kind, with its text made safe to print; or ARX_NEWS_NONE. */
arx_launcher_news arx_launcher_read(const arx_launcher_inbox *inbox, char text[ARX_ERROR_BYTES]);

#endif
