/* The launcher: the process of `arx run --boxes` that the user started. job.h describes its children. */
#include "cli/job/job.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/environment.h"

static int say_error(const arx_error *error) {
  job_say("%s", error->text);
  return error->status == ARX_ERROR_USAGE ? ARX_EXIT_USAGE : ARX_EXIT_FAILURE;
}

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
    return JOB_FAIL("cannot start a process: %m");
  const pid_t child = job_fork(SIGKILL);
  if (!child) {
    status = job_meet(options, plan);
    if (!status && !transfer_plan(ends[0], plan, false))
      status = JOB_FAIL("cannot pass on what the boxes agreed: %m");
    exit(status);
  }
  siginfo_t received;
  for (pid_t ended; (ended = job_await(&status, &received)) != child;) {
    if (ended || !job_signal_ends(received.si_signo)) continue;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return die_of(received.si_signo);
  }
  if (status) return WIFSIGNALED(status) ? die_of(WTERMSIG(status)) : WEXITSTATUS(status);
  if (transfer_plan(ends[1], plan, true)) return 0;
  return JOB_FAIL("cannot take over what the boxes agreed; raise `ulimit -n`");
}

/* Runs job_supervise in a child, and forwards signals to it. */
static int supervise(const job_options *options, job_plan *plan, const job_place *place) {
  int stop_signal = 0;
  const pid_t child = job_fork(JOB_FORWARDED);
  if (!child) _exit(job_supervise(options, plan, place));
  cluster_star_close(&plan->star);
  const int status = job_forward_signals(child, &stop_signal);
  if (WIFSIGNALED(status)) {
    job_say("stopping the command, because arx's supervisor process was killed");
    job_end_children(options->grace_s, 0);
    return die_of(WTERMSIG(status));
  }
  /* If a signal killed the command, the launcher dies of it too, provided that the launcher also got that
   * signal. Otherwise it exits with a status, since systemd would count death by SIGTERM as success. */
  const bool died_as_asked = stop_signal && WEXITSTATUS(status) == JOB_SIGNAL_STATUS + stop_signal;
  return died_as_asked ? die_of(stop_signal) : WEXITSTATUS(status);
}

/* Sets the environment variables that the user has not set. */
static arx_status set_variables(const job_place *place, const job_interface *interface, arx_error *error) {
  const arx_line boxes = arx_format("%d", place->boxes), rank = arx_format("%d", place->rank);
  const arx_line port = arx_format("%d", place->port);
  const arx_line for_nccl = arx_format("%s%s", interface->is_prefix ? "=" : "", interface->name);
  const char *const own_address = inet_ntoa(interface->address);
  const char *const variables[][2] = {{"RANK", rank.text},
                                      {"NODE_RANK", rank.text},
                                      {"LOCAL_RANK", "0"},
                                      {"WORLD_SIZE", boxes.text},
                                      {"MASTER_ADDR", place->address},
                                      {"MASTER_PORT", port.text},
                                      {"NCCL_SOCKET_IFNAME", for_nccl.text},
                                      {"GLOO_SOCKET_IFNAME", interface->name},
                                      {"VLLM_HOST_IP", own_address},
                                      {"SGLANG_HOST_IP", own_address}};
  char users_value[ARX_SETTING_BYTES];
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
    if (!arx_variable(variables[i][0], users_value) && setenv(variables[i][0], variables[i][1], 1))
      return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  return ARX_OK;
}

/* Adds the variables and flags that the user has not given, and runs the command. Other boxes supply only
 * numbers for these, never text. */
static int run(job_options *options, job_plan *plan) {
  const job_interface *interface = &plan->interface;
  job_command *command = &options->command;
  job_place place = {plan->star.size, plan->rank, plan->head_port};
  arx_error error;
  ARX_APPEND(place.address, "%s", options->address[0] ? options->address : inet_ntoa(plan->head_address));
  const bool is_known = command->entry || command->is_doctor;
  unsetenv(JOB_PROGRAM_VARIABLE); /* that of an enclosing job */
  const bool hooks = !is_known || job_serving_needs_hook(command);
  if (set_variables(&place, interface, &error) ||
      (hooks && job_stand_in_prepare(is_known ? NULL : &place, &error)))
    return say_error(&error);

  /* Any word of the user's command may be a secret, so the log shows only what arx has added. */
  job_say("rank %d of %d, on %s (%s); the head is %s; %s%s", plan->rank, plan->star.size, interface->name,
          inet_ntoa(interface->address), plan->names[plan->star.head],
          job_command_add_flags(command, &place).text, is_known ? "" : " so far");
  if (interface->medium == JOB_WIRELESS_OR_TUNNEL)
    job_say("warning: %s is Wi-Fi or a tunnel, whose delay adds to every token; wire the boxes to one LAN",
            interface->name);
  return supervise(options, plan, &place);
}

int job_run(job_options *options, char **words) {
  job_plan plan = {0};
  arx_error error;
  job_command *command = &options->command;
  if (job_command_take(command, words, &error) || job_options_complete(options, &error) ||
      job_serving_apply(command, &error))
    return say_error(&error);
  job_block_signals();
  const int status = meet(options, &plan);
  return status ? status : run(options, &plan);
}

int job_run_alone(char **words) {
  static job_command command;
  arx_error error;
  if (job_command_take(&command, words, &error) || job_serving_apply(&command, &error))
    return say_error(&error);
  const char *enclosing = getenv(JOB_PROGRAM_VARIABLE); /* its hook may have multi-node flags to add */
  if (job_serving_needs_hook(&command) && !(enclosing && enclosing[0]) && job_stand_in_prepare(NULL, &error))
    return say_error(&error);
  return arx_exec(command.words);
}
