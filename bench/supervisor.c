/* Runs the plan's back ends one after another, each in its own worker process (worker.h), so that the
 * others still run if one fails. */
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "bench/outputs.h"
#include "bench/worker.h"
#include "tuner_plugin/policy.h"

enum { GRACE_S = 3, PROGRESS_EVERY_S = 10, NO_WORKER = -1 };

#define SET_MESSAGE(...) snprintf(worker.run->message, sizeof worker.run->message, __VA_ARGS__)

static int run_number;
static uint64_t started, progress_shown;

/* One rank's worker, as all supervisors see it. */
typedef struct worker_state {
  bool running, failed;
  unsigned heartbeats;
} worker_state;

/* How a rank's worker failed, and how long ago (an age, since the boxes' clocks differ). The oldest failure
 * is taken as the cause of the others. An age of 0 means that this rank is not the cause. */
typedef struct failure {
  uint64_t age;
  char text[ARX_ERROR_BYTES];
} failure;

static const char *name_of(backend_id backend) {
  return backend == BACKEND_WIRE ? "wire" : backend_names[backend];
}

static void make_scratch_file(char path[PATH_MAX]) {
  const char *folder = getenv("TMPDIR");
  snprintf(path, PATH_MAX, "%s/arx-bench-XXXXXX", folder && folder[0] ? folder : "/tmp");
  int file = mkstemp(path);
  if (file < 0) die("cannot create %s: %s; set TMPDIR to a writable folder", path, strerror(errno));
  close(file);
}

static void show_progress(void) {
  const uint64_t now = arx_now();
  if (given.quiet || now - progress_shown < PROGRESS_EVERY_S * ARX_SECOND) return;
  progress_shown = now;
  fprintf(stderr, "# progress: run %d of %d (%s, %d ranks), size %u of %u, %d s so far\n", run_number,
          plan.worlds.count * (plan.backends.count + !plan.skips_wire), name_of(worker.backend),
          worker.team.world, atomic_load(&worker.run->sizes_done), atomic_load(&worker.run->sizes),
          (int)((now - started) / ARX_SECOND));
}

/* Collects the worker if it has ended. If it died unasked and left no message, writes a message for it. */
static void reap(pid_t *pid, worker_state *mine) {
  int status;
  if (*pid == NO_WORKER || waitpid(*pid, &status, WNOHANG) != *pid) return;
  *pid = NO_WORKER;
  mine->failed |= status != 0;
  if (!status || atomic_load(&worker.run->failed_at)) return;
  if (atomic_load(&worker.run->stop) && (WIFEXITED(status) || WTERMSIG(status) == SIGKILL)) return;
  SET_MESSAGE("the process ended: %s",
              WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a library called exit");
  /* Dates the failure a second earlier, so that agree_on_cause picks it: the death may have made other
   * ranks fail before this supervisor noticed it. */
  atomic_store(&worker.run->failed_at, arx_now() - ARX_SECOND);
}

/* Waits for the run's workers, and returns whether all succeeded. The supervisors poll in step, so that when
 * one worker fails or stalls, they all stop their workers. */
static bool watch(pid_t pid) {
  /* When any worker's heartbeat was last seen, and when the workers were told to stop (0: not yet). */
  uint64_t changed = arx_now(), stopped = 0;
  worker_state mine = {0}, all[ARX_MAX_RANKS];
  for (unsigned last_beats = 0;; arx_sleep(25 * ARX_MS)) {
    reap(&pid, &mine);
    mine.running = pid != NO_WORKER;
    mine.heartbeats = atomic_load(&worker.run->heartbeats);
    mine.failed |= atomic_load(&worker.run->failed_at) ||
                   arx_now() - changed > (uint64_t)supervisors.timeout_s * ARX_SECOND;
    team_gather(&supervisors, &mine, all, sizeof mine);
    worker_state any = {0};
    for (int rank = 0; rank < supervisors.world; rank++) {
      any.running |= all[rank].running;
      any.failed |= all[rank].failed;
      any.heartbeats += all[rank].heartbeats;
    }
    if (!any.running) return !any.failed;
    if (any.heartbeats != last_beats) last_beats = any.heartbeats, changed = arx_now();
    if (any.failed && !stopped) stopped = arx_now();
    atomic_store(&worker.run->stop, any.failed);
    if (stopped && pid != NO_WORKER && arx_now() - stopped > GRACE_S * ARX_SECOND) kill(pid, SIGKILL);
    /* SIGKILL does not end a process that is stuck in a driver, so stop waiting for it. */
    if (stopped && arx_now() - stopped > 10 * ARX_SECOND * GRACE_S) pid = NO_WORKER;
    show_progress();
  }
}

/* On all ranks: sets the run's message to the earliest failure's. Returns the rank that failed first. */
static int agree_on_cause(void) {
  const uint64_t failed_at = atomic_load(&worker.run->failed_at);
  failure mine = {.age = failed_at ? arx_now() - failed_at : 0}, all[ARX_MAX_RANKS];
  memcpy(mine.text, worker.run->message, sizeof mine.text);
  if (atomic_load(&worker.run->lost_rank)) mine.age = 0; /* an effect of another rank's failure */
  team_gather(&supervisors, &mine, all, sizeof mine);
  int first = 0;
  for (int rank = 1; rank < supervisors.world; rank++)
    if (all[rank].age > all[first].age) first = rank;
  if (all[first].age)
    SET_MESSAGE("rank %d: %.700s", first, all[first].text);
  else
    SET_MESSAGE("no progress for %d s (see --timeout), after %u of %u sizes", supervisors.timeout_s,
                atomic_load(&worker.run->sizes_done), atomic_load(&worker.run->sizes));
  return first;
}

/* Forks this rank's worker and waits for the run to end. A rank beyond the run's world size gets no worker,
 * but its supervisor still polls with the others. */
static void run_worker(void) {
  const uint64_t start = arx_now();
  pid_t pid = NO_WORKER;
  make_scratch_file(worker.log_path);
  if (worker.team.rank < worker.team.world) {
    team_join(&worker.team, (uint64_t)run_number);
    if ((pid = fork_child()) == 0) worker_main();
    cluster_star_close(&worker.team.star);
  }
  const bool succeeded = watch(pid);
  worker.run->state = succeeded ? RUN_DONE : RUN_FAILED;
  worker.run->seconds = (double)(arx_now() - start) / ARX_SECOND;
  nccl_log_show(worker.log_path, worker.team.rank == (succeeded ? 0 : agree_on_cause()));
  unlink(worker.log_path);
}

/* On all ranks: whether they have the same tuner settings and table. Ranks that differ would hang. */
static bool tuners_agree(void) {
  static arx_policy policy;
  arx_error mine = {0}, all[ARX_MAX_RANKS];
  if (worker.team.rank < worker.team.world && !arx_policy_read_settings(&policy, &mine) &&
      !(worker.table_path[0] && arx_table_read(worker.table_path, &policy.table, &mine))) {
    policy.mode = ARX_TUNER_REPEATABLE; /* the back end overrides the mode, so ignore the user's */
    arx_policy_text(&policy, mine.text);
  }
  team_gather(&supervisors, &mine, all, sizeof mine);
  for (int rank = 0; rank < worker.team.world; rank++) {
    if (all[rank].status)
      SET_MESSAGE("rank %d: %.700s", rank, all[rank].text);
    else if (strncmp(all[rank].text, all[0].text, ARX_POLICY_BYTES) != 0)
      SET_MESSAGE(
          "the tuners differ: rank 0 has \"%.64s\" and rank %d \"%.64s\"; give all boxes the same table "
          "and settings",
          all[0].text, rank, all[rank].text);
    if (worker.run->message[0]) return false;
  }
  return true;
}

static void run_with_tuner(void) {
  const bool makes_table = worker.backend == BACKEND_TABLE && given.tune;
  if (makes_table) {
    make_scratch_file(worker.table_path);
    worker.table_channels = tune_write(worker.team.world, worker.table_path).channels;
  } else if (worker.backend == BACKEND_TABLE) {
    arx_setting_text(ARX_SET_TUNER_TABLE, worker.table_path);
  }
  if (tuners_agree())
    run_worker();
  else
    worker.run->state = RUN_FAILED;
  if (makes_table) unlink(worker.table_path);
}

/* Why the current back end is skipped, or NULL to run it. All ranks get the same answer. */
static const char *reason_to_skip(void) {
  if (worker.backend == BACKEND_WIRE) return NULL;
  bool has_work = plan.checks_determinism || (plan.traces_ring && worker.backend == BACKEND_PLUGIN);
  for (int i = 0; i < plan.ops.count; i++) has_work |= backend_serves(worker.backend, (op_id)plan.ops.at[i]);
  if (!has_work) return "it runs none of the operations in --op";
  if (worker.backend == BACKEND_TABLE && !plan.tunes &&
      !team_sum(&supervisors, arx_setting_is_set(ARX_SET_TUNER_TABLE)))
    return "it needs --tune or ARX_TUNER_TABLE";
  if (!backend_uses_fabric(worker.backend) && !plan.backends_are_named &&
      team_sum(&supervisors, worker.this_world->links.max_hops > 1))
    return "some boxes share no cable, and NCCL's own transport cannot relay; to try anyway, name this back "
           "end in --backends";
  return NULL;
}

/* Returns whether the run was skipped, or ended with right results. */
static bool run_backend(int world, backend_id backend) {
  run *outcome = &results->worlds[world].runs[backend];
  worker =
      (struct worker){backend, {supervisors.rank, world, given.timeout_s}, &results->worlds[world], outcome};
  const char *skipped = reason_to_skip();
  run_number++;
  if (skipped) {
    outcome->state = RUN_SKIPPED;
    SET_MESSAGE("%s", skipped);
    print_note("%s on %d ranks is left out: %s", name_of(backend), world, skipped);
  } else if (backend > BACKEND_PLUGIN && backend != BACKEND_ARX && backend != BACKEND_WIRE) {
    /* That is BACKEND_TUNER, BACKEND_TUNER_INVARIANT, BACKEND_TABLE and BACKEND_INTERPOSER. */
    run_with_tuner();
  } else {
    run_worker();
  }
  if (!supervisors.rank && outcome->state == RUN_FAILED)
    arx_say(0, "%s on %d ranks failed: %s", name_of(backend), world, outcome->message);
  if (!supervisors.rank && outcome->wrong)
    arx_say(0, "%s on %d ranks gave %llu wrong values", name_of(backend), world,
            (unsigned long long)outcome->wrong);
  return outcome->state != RUN_FAILED && !outcome->wrong;
}

/* Measures a box's send rate. If that fails, the other runs go on, with no figure in the `wire` column. */
static void run_wire(int world) {
  const world_results *this_world = &results->worlds[world];
  const layout *links = &this_world->links;
  if (run_backend(world, BACKEND_WIRE))
    print_note("wire, %d ranks: a box sends %.1f Gb/s over %s; the farthest ranks are %d hop%s apart", world,
               this_world->measured_gbps, links->lanes[0].at[0].rdma ? "RDMA" : "TCP", links->max_hops,
               links->max_hops == 1 ? "" : "s");
}

bool supervise(void) {
  /* With --tune, BACKEND_TABLE runs last, since its table is made from the other back ends' results. */
  const bool table_is_last = plan.tunes && list_has(&plan.backends, BACKEND_TABLE);
  bool all_succeeded = true;
  started = progress_shown = arx_now();
  for (int w = 0; w < plan.worlds.count; w++) {
    const int world = (int)plan.worlds.at[w];
    if (!plan.skips_wire) run_wire(world);
    results->worlds[world].limit_gbps =
        plan.wire_gbps > 0 ? plan.wire_gbps : results->worlds[world].measured_gbps;
    for (int b = 0; b < plan.backends.count; b++)
      if (!table_is_last || plan.backends.at[b] != BACKEND_TABLE)
        all_succeeded &= run_backend(world, (backend_id)plan.backends.at[b]);
    if (table_is_last) all_succeeded &= run_backend(world, BACKEND_TABLE);
  }
  return !team_sum(&supervisors, !all_succeeded);
}
