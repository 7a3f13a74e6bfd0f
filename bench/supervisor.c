/* Runs the plan's back ends one after another, each in a worker that may fail without harm to the next. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "bench/fatal.h"
#include "bench/launch.h"
#include "bench/outputs.h"
#include "bench/worker.h"
#include "nccl/log.h"
#include "tuner_plugin/policy.h"

enum { GRACE_S = 3, PROGRESS_EVERY_S = 10, NO_WORKER = -1 };

typedef struct supervisor {
  const launch *launch;
  result_set *results;
  int step, steps;
  uint64_t started, progress_shown;
} supervisor;

/* One rank's worker, as all supervisors see it. */
typedef struct worker_state {
  bool running, failed;
  unsigned heartbeats;
} worker_state;

/* How a rank's worker failed, and how long ago: the first failure is the cause of the others. */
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

static void show_progress(supervisor *self, const worker *child) {
  const uint64_t now = arx_now();
  if (self->launch->team.rank || given.quiet || now - self->progress_shown < PROGRESS_EVERY_S * ARX_SECOND)
    return;
  self->progress_shown = now;
  fprintf(stderr, "# progress: run %d of %d (%s, %d ranks), size %u of %u, %d s so far\n", self->step,
          self->steps, name_of(child->backend), child->team.world, atomic_load(&self->results->points_done),
          atomic_load(&self->results->points), (int)((now - self->started) / ARX_SECOND));
}

/* Records why the worker died, if it has not said so itself, unless it was told to stop. */
static void reap(const worker *child, pid_t *pid, worker_state *mine) {
  int status;
  if (*pid == NO_WORKER || waitpid(*pid, &status, WNOHANG) != *pid) return;
  *pid = NO_WORKER;
  mine->failed |= status != 0;
  if (!status || atomic_load(&child->results->failed_at)) return;
  if (atomic_load(&child->results->stop) && (WIFEXITED(status) || WTERMSIG(status) == SIGKILL)) return;
  snprintf(child->run->message, sizeof child->run->message, "the process ended: %s",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a library called exit");
  atomic_store(&child->results->failed_at,
               arx_now() - ARX_SECOND); /* before the peers that noticed it first */
}

/* All supervisors poll in step, so that when one worker fails all stop. Returns whether all succeeded. */
static bool watch(supervisor *self, const worker *child, pid_t pid) {
  const team *ranks = &self->launch->team;
  uint64_t changed = arx_now(), stopped = 0;
  worker_state mine = {0}, all[ARX_MAX_RANKS];
  for (unsigned last_beats = 0;; arx_sleep(25 * ARX_MS)) {
    reap(child, &pid, &mine);
    mine.running = pid != NO_WORKER;
    mine.heartbeats = atomic_load(&self->results->heartbeats);
    mine.failed |= atomic_load(&self->results->failed_at) ||
                   arx_now() - changed > (uint64_t)ranks->timeout_s * ARX_SECOND;
    team_gather(ranks, &mine, all, sizeof mine);
    worker_state any = {0};
    for (int rank = 0; rank < ranks->world; rank++)
      any.running |= all[rank].running, any.failed |= all[rank].failed,
          any.heartbeats += all[rank].heartbeats;
    if (!any.running) return !any.failed;
    if (any.heartbeats != last_beats) last_beats = any.heartbeats, changed = arx_now();
    if (any.failed && !stopped) stopped = arx_now();
    atomic_store(&self->results->stop, any.failed);
    if (stopped && pid != NO_WORKER && arx_now() - stopped > GRACE_S * ARX_SECOND) kill(pid, SIGKILL);
    /* A process that is stuck in a driver does not die; leave it. */
    if (stopped && arx_now() - stopped > 10 * ARX_SECOND * GRACE_S) pid = NO_WORKER;
    show_progress(self, child);
  }
}

/* Gives all ranks the same message. Returns the rank that it came from. */
static int agree_on_cause(const supervisor *self, run *outcome) {
  const team *ranks = &self->launch->team;
  const uint64_t failed_at = atomic_load(&self->results->failed_at);
  failure mine = {.age = failed_at ? arx_now() - failed_at : 0}, all[ARX_MAX_RANKS];
  memcpy(mine.text, outcome->message, sizeof mine.text);
  if (atomic_load(&self->results->lost_rank)) mine.age = 0; /* never the cause */
  team_gather(ranks, &mine, all, sizeof mine);
  int first = 0;
  for (int rank = 1; rank < ranks->world; rank++)
    if (all[rank].age > all[first].age) first = rank;
  if (all[first].age)
    snprintf(outcome->message, sizeof outcome->message, "rank %d: %.700s", first, all[first].text);
  else
    snprintf(outcome->message, sizeof outcome->message,
             "no progress for %d s (see --timeout), after %u of %u sizes", ranks->timeout_s,
             atomic_load(&self->results->points_done), atomic_load(&self->results->points));
  return first;
}

static void run_worker(supervisor *self, worker *child) {
  result_set *results = self->results;
  char log_path[PATH_MAX];
  make_scratch_file(log_path);
  child->log_path = log_path;
  results->heartbeats = results->points = results->points_done = 0;
  results->stop = results->lost_rank = false;
  results->failed_at = 0;
  const uint64_t start = arx_now();
  if (child->team.rank < child->team.world) team_join(&child->team, (uint64_t)self->step);
  pid_t pid = child->team.rank < child->team.world ? fork_child() : NO_WORKER;
  if (pid == 0) worker_main(child);
  cluster_star_close(&child->team.star);
  child->run->state = watch(self, child, pid) ? RUN_DONE : RUN_FAILED;
  child->run->seconds = (double)(arx_now() - start) / ARX_SECOND;
  int first_to_fail = child->run->state == RUN_FAILED ? agree_on_cause(self, child->run) : 0;
  nccl_log_show(log_path, child->team.rank == first_to_fail);
  unlink(log_path);
  child->log_path = NULL;
}

/* Ranks whose tuners choose differently would hang, so they are compared first. */
static bool tuners_agree(const supervisor *self, const worker *child) {
  static arx_policy policy;
  arx_error mine = {0}, all[ARX_MAX_RANKS];
  if (child->team.rank < child->team.world && !arx_policy_read_settings(&policy, &mine) &&
      !(child->table_path && arx_table_read(child->table_path, &policy.table, &mine))) {
    policy.mode = ARX_TUNER_REPEATABLE; /* the back end sets the mode */
    arx_policy_text(&policy, mine.text);
  }
  team_gather(&self->launch->team, &mine, all, sizeof mine);
  for (int rank = 0; rank < child->team.world; rank++) {
    if (all[rank].status)
      snprintf(child->run->message, ARX_ERROR_BYTES, "rank %d: %.700s", rank, all[rank].text);
    else if (strncmp(all[rank].text, all[0].text, ARX_POLICY_BYTES) != 0)
      snprintf(child->run->message, ARX_ERROR_BYTES,
               "the tuners differ: rank 0 has \"%.64s\" and rank %d \"%.64s\"; give all boxes the same table "
               "and settings",
               all[0].text, rank, all[rank].text);
    if (child->run->message[0]) return false;
  }
  return true;
}

static void run_with_tuner(supervisor *self, worker *child) {
  char path[PATH_MAX] = "";
  const bool makes_table = child->backend == BACKEND_TABLE && given.tune;
  if (makes_table) {
    make_scratch_file(path);
    child->table_channels = tune_write(self->results, child->team.world, path).channels;
  } else if (child->backend == BACKEND_TABLE) {
    arx_setting_text(ARX_SET_TUNER_TABLE, path);
  }
  child->table_path = path[0] ? path : NULL;
  if (tuners_agree(self, child))
    run_worker(self, child);
  else
    child->run->state = RUN_FAILED;
  if (makes_table) unlink(path);
  child->table_path = NULL;
}

/* Why a back end is not run, or NULL. Equal on all ranks. */
static const char *reason_to_skip(const supervisor *self, const worker *child) {
  const plan *requested = child->plan;
  const team *ranks = &self->launch->team;
  if (child->backend == BACKEND_WIRE) return NULL;
  bool has_work =
      requested->checks_determinism || (requested->traces_ring && child->backend == BACKEND_PLUGIN);
  for (int i = 0; i < requested->ops.count; i++)
    has_work |= backend_serves(child->backend, (op_id)requested->ops.at[i]);
  if (!has_work) return "it has none of these operations";
  if (child->backend == BACKEND_TABLE && !requested->tunes &&
      !team_sum(ranks, arx_setting_is_set(ARX_SET_TUNER_TABLE)))
    return "it needs --tune or ARX_TUNER_TABLE";
  if (!backend_uses_fabric(child->backend) && !requested->backends_are_named &&
      team_sum(ranks, layout_max_hops(&child->of_world->links, child->team.world) > 1))
    return "some boxes share no cable, which NCCL's own transport needs; name it in --backends to try";
  return NULL;
}

static bool run_backend(supervisor *self, int world, backend_id backend) {
  const team *ranks = &self->launch->team;
  world_results *of_world = &self->results->worlds[world];
  worker child = {.plan = &given.plan,
                  .backend = backend,
                  .team = {ranks->rank, world, ranks->timeout_s},
                  .local_rank = self->launch->local_rank,
                  .prints = !ranks->rank && !given.quiet,
                  .results = self->results,
                  .of_world = of_world,
                  .run = &of_world->runs[backend]};
  const char *skipped = reason_to_skip(self, &child);
  self->step++;
  if (skipped) {
    child.run->state = RUN_SKIPPED;
    snprintf(child.run->message, sizeof child.run->message, "%s", skipped);
  } else if (backend > BACKEND_PLUGIN && backend != BACKEND_ARX && backend != BACKEND_WIRE) {
    run_with_tuner(self, &child);
  } else {
    run_worker(self, &child);
  }
  const bool failed = child.run->state == RUN_FAILED;
  if (!ranks->rank && failed)
    arx_say(0, "%s on %d ranks failed: %s", name_of(backend), world, child.run->message);
  if (!ranks->rank && child.run->wrong)
    arx_say(0, "%s on %d ranks gave %llu wrong values", name_of(backend), world,
            (unsigned long long)child.run->wrong);
  if (child.prints && skipped)
    printf("#\n# %s on %d ranks is left out: %s\n", name_of(backend), world, skipped);
  if (child.prints && backend == BACKEND_WIRE && !failed) print_wire(of_world, world);
  /* Without the probe only the shares are missing. */
  return backend == BACKEND_WIRE || (!failed && !child.run->wrong);
}

bool supervise(const launch *self, result_set *results) {
  const plan *requested = &given.plan;
  supervisor state = {
      self,      results,  0, requested->worlds.count * (requested->backends.count + requested->probes_wire),
      arx_now(), arx_now()};
  const bool table_waits = requested->tunes && list_has(&requested->backends,
                                                        BACKEND_TABLE); /* for the sweep that it is made of */
  bool good = true;
  for (int w = 0; w < requested->worlds.count; w++) {
    const int world = (int)requested->worlds.at[w];
    if (requested->probes_wire) run_backend(&state, world, BACKEND_WIRE);
    results->worlds[world].limit_gbps =
        requested->wire_gbps > 0 ? requested->wire_gbps : results->worlds[world].measured_gbps;
    for (int b = 0; b < requested->backends.count; b++)
      if (!table_waits || requested->backends.at[b] != BACKEND_TABLE)
        good &= run_backend(&state, world, (backend_id)requested->backends.at[b]);
    if (table_waits) good &= run_backend(&state, world, BACKEND_TABLE);
  }
  return !team_sum(&self->team, !good);
}
