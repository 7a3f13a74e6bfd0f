/* arx bench: see docs/bench.md. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/settings.h"
#include "bench/fatal.h"
#include "bench/launch.h"
#include "bench/outputs.h"

static const char *inside(const char *folder, const char *name, char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%s/%s", folder, name);
  return path;
}

static void make_folder(const char *folder) {
  char path[PATH_MAX];
  inside(folder, "", path);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    if (mkdir(path, 0777) && errno != EEXIST)
      die_of_usage("cannot create the folder %s: %s", path, strerror(errno));
  }
}

/* Leaves a file that is there as it is. */
static void check_writable(const char *path) {
  const bool existed = !access(path, F_OK);
  FILE *file = fopen(path, "ae");
  if (!file) die_of_usage("cannot write %s: %s", path, strerror(errno));
  fclose(file);
  if (!existed) unlink(path);
}

/* Before the run, which may be long. */
static void prepare_outputs(void) {
  char path[PATH_MAX];
  if (given.out) make_folder(given.out);
  if (given.out) check_writable(inside(given.out, "report.html", path));
  if (given.csv) check_writable(given.csv);
  if (given.tune) check_writable(given.tune);
}

static bool write_table(const result_set *results) {
  const tuning made = tune_write(results, 0, given.tune);
  char path[PATH_MAX];
  if (!made.rules)
    return arx_say(false, "no table: it needs a collective measured on the back end plugin or nccl");
  if (given.quiet) return true;
  printf(
      "#\n# Copy %s (%d rules) to every box, and set\n#   NCCL_TUNER_PLUGIN=arx "
      "ARX_TUNER_TABLE=%s@%08" PRIx32,
      given.tune, made.rules, realpath(given.tune, path) ? path : given.tune, made.fingerprint);
  if (made.channels) printf(" NCCL_MIN_NCHANNELS=%d NCCL_MAX_NCHANNELS=%d", made.channels, made.channels);
  putchar('\n');
  return true;
}

static bool write_outputs(const result_set *results) {
  char path[PATH_MAX];
  if (given.csv) results_write(results, given.csv);
  if (given.out && !given.from) {
    results_write(results, inside(given.out, "results.csv", path));
    manifest_write(results, inside(given.out, "manifest.json", path));
  }
  if (given.out) report_write(results, given.command, inside(given.out, "report.html", path));
  if (!given.quiet) print_summary(results);
  if (!given.quiet && given.out) printf("#\n# The report is %s\n", path);
  return !given.tune || write_table(results);
}

static bool all_right(const result_set *results, const char *path) {
  int wrong = 0;
  EACH_RESULT(row, results) wrong += row->wrong > 0;
  if (wrong) arx_say(0, "%d rows of %s have wrong values, and their times are left out", wrong, path);
  return !wrong;
}

/* Jansson would report a failed allocation as a syntax error, or leave a member out. */
static void *allocate_json(size_t bytes) { return allocate(bytes, 1); }

int main(int argc, char **argv) {
  json_set_alloc_funcs(allocate_json, free);
  arx_program_name = "arx bench";
  options_parse(argc, argv);
  result_set *results;
  if (given.from) {
    results = results_create();
    results_read(results, given.from);
    prepare_outputs();
    const bool written = write_outputs(results);
    return arx_finish_output(all_right(results, given.from) && written ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  arx_error error;
  if (arx_settings_check(&error)) die_of_usage("%s", error.text);
  const launch self = launch_ranks();
  results = results_create(); /* after the ranks are forked: each has its own */
  if (self.team.rank == 0) prepare_outputs();
  bool good = supervise(&self, results);
  manifest_gather(&self.team, results);
  if (self.team.rank == 0) good &= write_outputs(results);
  const int status = arx_finish_output(good ? EXIT_SUCCESS : EXIT_FAILURE);
  team_barrier(&self.team); /* a launcher may end all ranks as soon as one exits with a failure */
  launch_finish(&self);
  return status;
}
