#include "cli/job/handover.h"

#include <string.h>
#include <sys/socket.h>

typedef union control {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(JOB_MAX_BOXES * sizeof(int))];
} control;

bool job_plan_send(int channel, const job_plan *plan) {
  int sockets[JOB_MAX_BOXES];
  size_t count = 0;
  for (int box = 0; box < JOB_MAX_BOXES; box++)
    if (plan->sockets[box] >= 0) sockets[count++] = plan->sockets[box];
  control rights = {.bytes = {0}};
  rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
  rights.header.cmsg_level = SOL_SOCKET;
  rights.header.cmsg_type = SCM_RIGHTS;
  memcpy(CMSG_DATA(&rights.header), sockets, count * sizeof(int));
  const struct msghdr message = {.msg_iov = &(struct iovec){(void *)plan, sizeof *plan},
                                 .msg_iovlen = 1,
                                 .msg_control = &rights,
                                 .msg_controllen = CMSG_SPACE(count * sizeof(int))};
  return sendmsg(channel, &message, MSG_NOSIGNAL) == sizeof *plan;
}

bool job_plan_receive(int channel, job_plan *plan) {
  control rights = {.bytes = {0}};
  struct msghdr message = {.msg_iov = &(struct iovec){plan, sizeof *plan},
                           .msg_iovlen = 1,
                           .msg_control = &rights,
                           .msg_controllen = sizeof rights};
  if (recvmsg(channel, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) != sizeof *plan ||
      message.msg_flags & MSG_CTRUNC)
    return false;
  const unsigned char *next = CMSG_DATA(&rights.header);
  for (int box = 0; box < JOB_MAX_BOXES; box++) {
    if (plan->sockets[box] < 0) continue;
    memcpy(&plan->sockets[box], next, sizeof(int));
    next += sizeof(int);
  }
  return true;
}
