#include "base/launcher.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define VARIABLE "_ARX_LAUNCHER"

typedef struct message {
  char key[ARX_LAUNCHER_KEY_BYTES];
  uint8_t news;
  char text[ARX_ERROR_BYTES];
} message;

static char own_key[ARX_LAUNCHER_KEY_BYTES];

/* Read at load time, since arx's threads must not read the environment. */
__attribute__((constructor)) static void read_key(void) {
  const char *key = getenv(VARIABLE);
  snprintf(own_key, sizeof own_key, "%s", key ? key : "");
}

static int open_socket(struct sockaddr_un *address) {
  *address = (struct sockaddr_un){AF_UNIX};
  snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "arx-inbox-%.16s", own_key);
  return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void arx_tell_launcher(arx_launcher_news news, const char *text) {
  struct sockaddr_un address;
  message sent = {.news = (uint8_t)news};
  const int fd = own_key[0] ? open_socket(&address) : -1;
  if (fd < 0) return;
  memcpy(sent.key, own_key, sizeof sent.key);
  arx_append(sent.text, sizeof sent.text, "%s", text);
  sendto(fd, &sent, sizeof sent, MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address);
  close(fd);
}

bool arx_launcher_open(arx_launcher_inbox *inbox) {
  struct sockaddr_un address;
  uint64_t halves[2];
  if (getrandom(halves, sizeof halves, 0) != sizeof halves) return false;
  snprintf(own_key, sizeof own_key, "%016" PRIx64 "%016" PRIx64, halves[0], halves[1]);
  memcpy(inbox->key, own_key, sizeof inbox->key);
  inbox->fd = open_socket(&address);
  return inbox->fd >= 0 && !bind(inbox->fd, (struct sockaddr *)&address, sizeof address) &&
         !setenv(VARIABLE, own_key, 1);
}

arx_launcher_news arx_launcher_read(const arx_launcher_inbox *inbox, char text[ARX_ERROR_BYTES]) {
  message got;
  for (ssize_t bytes; (bytes = read(inbox->fd, &got, sizeof got)) >= 0;) {
    if (bytes != sizeof got || memcmp(got.key, inbox->key, sizeof got.key) != 0) continue;
    arx_clean_name(memcpy(text, got.text, sizeof got.text), sizeof got.text);
    return (arx_launcher_news)got.news;
  }
  return ARX_NEWS_NONE;
}
