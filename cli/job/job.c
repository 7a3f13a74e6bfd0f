/* The launcher: the process of `arx run --boxes` that the user started. job.h describes its children. */
#include "cli/job/job.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/environment.h"

/* Kills this process with the signal. A container's first process cannot be killed that way. In that case the
 * function returns the exit status that a shell gives for the signal. */
static int die_of(int number) {
  prctl(PR_SET_DUMPABLE, 0); /* no core file of arx after SIGQUIT */
  sigset_t others;
  sigfillset(&others);
  sigdelset(&others, number);
  sigprocmask(SIG_SETMASK, &others, NULL);
  raise(number);
  return JOB_SIGNAL_STATUS + number;
}

/* Sends or receives the plan over a Unix socket, together with its TCP connections to other boxes. */
static bool transfer_plan(int channel, job_plan *plan, bool is_receiver) {
  int count = 0;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof plan->star.sockets)] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){plan, sizeof *plan},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  if (is_receiver &&
      (recvmsg(channel, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) <= 0 || message.msg_flags & MSG_CTRUNC))
    return false;
  for (int *fd = plan->star.sockets; fd < plan->star.sockets + JOB_MAX_BOXES; fd++) {
    if (*fd < 0) continue;
    void *passed = CMSG_DATA(rights) + count++ * sizeof *fd;
    memcpy(is_receiver ? fd : passed, is_receiver ? passed : fd, sizeof *fd);
  }
  *rights = (struct cmsghdr){message.msg_controllen = CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  return is_receiver || sendmsg(channel, &message, MSG_NOSIGNAL) > 0;
}

/* Runs job_meet in a child. */
static int meet(const job_options *options, job_plan *plan) {
  int status, ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
    return arx_say(ARX_EXIT_FAILURE, "cannot start a process: %m");
  const pid_t child = job_fork(SIGKILL);
  if (!child) {
    status = job_meet(options, plan);
    if (!status && !transfer_plan(ends[0], plan, false))
      status = arx_say(ARX_EXIT_FAILURE, "cannot pass on what the boxes agreed: %m");
    exit(status);
  }
  for (siginfo_t received; !job_await_child(child, &status, &received);) {
    if (!job_signal_ends(received.si_signo)) continue;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return die_of(received.si_signo);
  }
  if (status) return WIFSIGNALED(status) ? die_of(WTERMSIG(status)) : WEXITSTATUS(status);
  if (transfer_plan(ends[1], plan, true)) return 0;
  return arx_say(ARX_EXIT_FAILURE, "cannot take over what the boxes agreed; raise `ulimit -n`");
}

/* Runs job_supervise in a child, and forwards signals to it. */
static int supervise(const job_options *options, job_plan *plan) {
  int status, stop_signal = 0;
  const pid_t child = job_fork(JOB_FORWARDED);
  if (!child) _exit(job_supervise(options, plan));
  cluster_star_close(&plan->star);
  for (siginfo_t received; !job_await_child(child, &status, &received);) {
    const int number = received.si_signo;
    const bool from_terminal = received.si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    sigqueue(child, JOB_FORWARDED, (union sigval){from_terminal ? number + JOB_FROM_TERMINAL : number});
    if (job_signal_ends(number)) stop_signal = number;
  }
  if (WIFSIGNALED(status)) {
    JOB_SAY("stopping the command, because arx's supervisor process was killed");
    job_end_children(options->grace_s);
    return die_of(WTERMSIG(status));
  }
  /* If a signal killed the command, the launcher dies of it too, provided that the launcher also got that
   * signal. Otherwise it exits with a status, since systemd would count death by SIGTERM as success. */
  const bool died_as_asked = stop_signal && WEXITSTATUS(status) == JOB_SIGNAL_STATUS + stop_signal;
  return died_as_asked ? die_of(stop_signal) : WEXITSTATUS(status);
}

/* Adds the environment variables and command-line flags that the user has not given, and runs the command.
 * Other boxes supply only numbers for these, never text. */
static int run(job_options *options, job_plan *plan) {
  const job_interface *interface = &plan->interface;
  const arx_line head =
      arx_format("%s", options->address[0] ? options->address : inet_ntoa(plan->head_address));
  const arx_line for_nccl = arx_format("%s%s", interface->is_prefix ? "=" : "", interface->name);
  const char *const own_address = inet_ntoa(interface->address);
  arx_line values[JOB_FLAGS] = {
      [JOB_BOXES] = arx_format("%d", plan->star.size),
      [JOB_RANK] = arx_format("%d", plan->rank),
      [JOB_ADDRESS] = head,
      [JOB_PORT] = arx_format("%d", plan->head_port),
      [JOB_ENDPOINT] = arx_format(strchr(head.text, ':') ? "[%s]:%d" : "%s:%d", head.text, plan->head_port)};
  const char *const variables[][2] = {
      {"RANK", values[JOB_RANK].text},         {"LOCAL_RANK", "0"},
      {"WORLD_SIZE", values[JOB_BOXES].text},  {"MASTER_ADDR", head.text},
      {"MASTER_PORT", values[JOB_PORT].text},  {"NCCL_SOCKET_IFNAME", for_nccl.text},
      {"GLOO_SOCKET_IFNAME", interface->name}, {"VLLM_HOST_IP", own_address},
      {"SGLANG_HOST_IP", own_address},         {"NODE_RANK", values[JOB_RANK].text}};
  char users_value[ARX_SETTING_BYTES];
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
    if (!arx_variable(variables[i][0], users_value) && setenv(variables[i][0], variables[i][1], 1))
      return arx_say(ARX_EXIT_FAILURE, "out of memory");

  /* Any word of the user's command may be a secret, so the log shows only what arx has added. */
  const arx_line added = job_command_add_flags(&options->command, values, plan->rank == 0);
  JOB_SAY("rank %d of %d, on %s (%s); the head is %s; flags added:%s", plan->rank, plan->star.size,
          interface->name, own_address, plan->names[plan->star.head], added.text[0] ? added.text : " none");
  if (interface->medium == JOB_WIRELESS_OR_TUNNEL)
    JOB_SAY("warning: %s is Wi-Fi or a tunnel, whose delay adds to every token; wire the boxes to one LAN",
            interface->name);
  return supervise(options, plan);
}

int job_run(job_options *options, char **words) {
  static arx_line prefix;
  job_plan plan = {0};
  arx_error error;
  prefix = arx_format("arx %s", arx_box_name());
  arx_program_name = prefix.text;
  if (job_command_parse(&options->command, words, &error) || job_options_complete(options, &error))
    return arx_say_error(&error);
  job_block_signals();
  const int status = meet(options, &plan);
  return status ? status : run(options, &plan);
}
