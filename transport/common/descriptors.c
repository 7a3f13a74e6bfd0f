#include "transport/common/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
  MAX_DESCRIPTORS = 1024 /* more than all lanes and all ports need */,
  FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* keeps a fork out until a new socket is listed */
static int all[MAX_DESCRIPTORS], count;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

/* Replaces each socket by a dummy. The descriptor numbers must stay taken, since the child's copy of the
 * fabric still has them. */
static void in_child(void) {
  if (count) close(all[0]); /* makes room for the dummy */
  int blank = count ? eventfd(0, EFD_CLOEXEC) : -1, kept = 0;
  for (int i = 0; i < count; i++) {
    if (all[i] == blank)
      kept = 1;
    else if (dup3(blank, all[i], O_CLOEXEC) < 0)
      close(all[i]);
  }
  if (blank >= 0 && !kept) close(blank);
  count = 0;
  drop_lock();
}

static void watch_forks(void) { pthread_atfork(take_lock, drop_lock, in_child); }

static int track_and_unlock(int fd) {
  if (fd >= 0 && count == MAX_DESCRIPTORS) {
    close(fd);
    errno = EMFILE;
    fd = -1;
  }
  if (fd >= 0) all[count++] = fd;
  drop_lock();
  return fd;
}

int arx_descriptor_open(int family, int type, int protocol) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  take_lock();
  return track_and_unlock(socket(family, type | FLAGS, protocol));
}

int arx_descriptor_accept(int listen_fd) {
  take_lock();
  return track_and_unlock(accept4(listen_fd, NULL, NULL, FLAGS));
}

void arx_descriptor_close(int fd) {
  take_lock();
  for (int i = 0; i < count; i++)
    if (all[i] == fd) all[i] = all[--count];
  close(fd);
  drop_lock();
}
