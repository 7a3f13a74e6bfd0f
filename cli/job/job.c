/* The launcher. */
#include "cli/job/job.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/environment.h"
#include "cli/job/frameworks.h"
#include "cli/job/supervisor.h"

#define FAILED W_EXITCODE(ARX_EXIT_FAILURE, 0)

typedef struct launcher {
  job_options *options;
  job_signals signals;
  job_plan plan;
  pid_t child;
  int channel; /* between the launcher and its child, at either end */
} launcher;

/* Returns in both processes, or false. */
static bool fork_child(launcher *self, int death_signal) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
      (self->child = job_fork(death_signal)) < 0)
    return arx_say(false, "cannot start a process: %m");
  self->channel = ends[!self->child];
  close(ends[self->child != 0]);
  return true;
}

/* Returns true once the child has ended, or false with the next signal. It reaps adopted orphans too. */
static bool await_child(const launcher *self, int *status, siginfo_t *received) {
  for (;;) {
    for (pid_t reaped; (reaped = waitpid(-1, status, WNOHANG)) > 0;)
      if (reaped == self->child) return true;
    if (sigwaitinfo(&self->signals.watched, received) > 0 && received->si_signo != SIGCHLD) return false;
  }
}

/* Moves the plan, with its sockets, from the meeting's process to the launcher. Both call it. */
static bool pass_plan(launcher *self) {
  int count = 0;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof self->plan.star.sockets)] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){&self->plan, sizeof self->plan},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  const bool receives = self->child;
  if (receives && (recvmsg(self->channel, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) <= 0 ||
                   message.msg_flags & MSG_CTRUNC))
    return false;
  for (int *fd = self->plan.star.sockets; fd < self->plan.star.sockets + JOB_MAX_BOXES; fd++) {
    if (*fd < 0) continue;
    void *passed = CMSG_DATA(rights) + count++ * sizeof *fd;
    memcpy(receives ? fd : passed, receives ? passed : fd, sizeof *fd);
  }
  *rights = (struct cmsghdr){message.msg_controllen = CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  return receives || sendmsg(self->channel, &message, MSG_NOSIGNAL) > 0;
}

/* This and `supervise` return a status as waitpid does. */
static int meet(launcher *self) {
  int status;
  if (!fork_child(self, SIGKILL)) return FAILED;
  if (!self->child) {
    status = job_meet(self->options, &self->plan);
    if (!status && !pass_plan(self))
      status = arx_say(ARX_EXIT_FAILURE, "cannot pass on what the boxes agreed: %m");
    exit(status);
  }
  for (siginfo_t received; !await_child(self, &status, &received);) {
    if (!job_signal_ends(received.si_signo)) continue;
    kill(self->child, SIGKILL);
    waitpid(self->child, NULL, 0);
    return W_EXITCODE(0, received.si_signo);
  }
  if (!status && !pass_plan(self))
    status =
        W_EXITCODE(arx_say(ARX_EXIT_FAILURE, "cannot take over what the boxes agreed; raise `ulimit -n`"), 0);
  close(self->channel);
  return status;
}

static int supervise(launcher *self, char **command) {
  int status, interrupted_by = 0;
  if (!fork_child(self, 0)) return FAILED;
  if (!self->child) _exit(job_supervise(self->options, &self->plan, command, &self->signals, self->channel));
  cluster_star_close(&self->plan.star);
  for (siginfo_t received; !await_child(self, &status, &received);) {
    const int number = received.si_signo;
    const job_signal passed = {number,
                               received.si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT)};
    send(self->channel, &passed, sizeof passed, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (job_signal_ends(number)) interrupted_by = number;
  }
  if (WIFSIGNALED(status)) {
    JOB_SAY("stopping the command, because the process of arx that watched it was killed");
    job_end_children(self->options->grace_s);
  }
  /* systemd takes death by SIGTERM for success, so only a launcher that was itself told to stop dies so. */
  const bool obeyed = interrupted_by && status == W_EXITCODE(JOB_SIGNAL_STATUS + interrupted_by, 0);
  return obeyed ? W_EXITCODE(0, interrupted_by) : status;
}

/* ---- The command and its variables ---- */

/* Of what the other boxes sent, only numbers reach the command. */
static void write_values(const job_options *options, const job_plan *plan, job_values values) {
  const size_t bytes = sizeof *values;
  arx_append(values[JOB_BOXES], bytes, "%d", plan->star.size);
  arx_append(values[JOB_RANK], bytes, "%d", plan->rank);
  arx_append(values[JOB_PORT], bytes, "%d", plan->head_port);
  arx_append(values[JOB_ADDRESS], bytes, "%s",
             options->address[0] ? options->address : inet_ntoa(plan->head_address));
  arx_append(values[JOB_ENDPOINT], bytes, strchr(options->address, ':') ? "[%s]:%d" : "%s:%d",
             values[JOB_ADDRESS], plan->head_port);
}

static bool set_variables(const job_interface *interface, job_values values) {
  char for_nccl[IF_NAMESIZE + 1] = "", theirs[ARX_SETTING_BYTES];
  arx_append(for_nccl, sizeof for_nccl, "%s%s", interface->is_prefix ? "=" : "", interface->name);
  const char *const address = inet_ntoa(interface->address);
  const char *const variables[][2] = {{"RANK", values[JOB_RANK]},
                                      {"LOCAL_RANK", "0"},
                                      {"WORLD_SIZE", values[JOB_BOXES]},
                                      {"MASTER_ADDR", values[JOB_ADDRESS]},
                                      {"MASTER_PORT", values[JOB_PORT]},
                                      {"NCCL_SOCKET_IFNAME", for_nccl},
                                      {"GLOO_SOCKET_IFNAME", interface->name},
                                      {"VLLM_HOST_IP", address},
                                      {"SGLANG_HOST_IP", address}};
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
    if (!arx_variable(variables[i][0], theirs) && setenv(variables[i][0], variables[i][1], 1)) return false;
  return true;
}

static int run(launcher *self, char **command) {
  const job_interface *interface = &self->plan.interface;
  job_values values = {""};
  char added[ARX_ERROR_BYTES] = "";
  write_values(self->options, &self->plan, values);
  char **whole = job_add_flags(command, values, self->plan.rank == 0, added);
  /* Any word of the user's may be a secret, so the log shows only what arx has added. */
  JOB_SAY("rank %s of %s, on %s (%s); the head is %s; flags added:%s", values[JOB_RANK], values[JOB_BOXES],
          interface->name, inet_ntoa(interface->address), self->plan.names[self->plan.star.head],
          added[0] ? added : " none");
  if (interface->medium == JOB_WIRELESS_OR_TUNNEL)
    JOB_SAY("warning: %s is Wi-Fi or a tunnel, whose delay adds to every token; wire the boxes to one LAN",
            interface->name);
  const int status = whole && set_variables(interface, values)
                         ? supervise(self, whole)
                         : W_EXITCODE(arx_say(ARX_EXIT_FAILURE, "out of memory"), 0);
  free((void *)whole);
  return status;
}

int job_run(job_options *options, char **command) {
  static char speaker[ARX_BOX_BYTES + 8];
  launcher self = {options};
  arx_error error;
  arx_append(speaker, sizeof speaker, "arx %s", arx_box_name());
  arx_program_name = speaker;
  if (job_options_complete(options, command, &error)) return arx_say_error(&error);
  job_signals_block(&self.signals);
  const int status = meet(&self);
  return job_end_like(status ? status : run(&self, command));
}
