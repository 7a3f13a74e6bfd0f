/* Finds a framework that has escaped the hook, because a script replaced LD_PRELOAD or started it by `sudo`,
 * `env -i` or `docker`. Without its flags it would run alone on every box, so the job is refused.
 *
 * This is a thread of its own because reading /proc can wait for a process that is stuck in a driver. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/launcher.h"
#include "cli/job/job.h"

#define LOOK_EVERY (500 * ARX_MS)
enum { MAX_WORDS = 1024, MAX_PROCESSES = 4096 };

/* Reads a file as a list that ends with NULL. Pass it to free_list. */
static void read_list(const char *path, int separator, char *list[MAX_WORDS + 1]) {
  FILE *file = fopen(path, "re");
  int count = 0;
  for (list[0] = NULL;
       file && count < MAX_WORDS && getdelim(&list[count], &(size_t){0}, separator, file) > 0;)
    list[++count] = NULL;
  free(list[count]);
  list[count] = NULL;
  if (file) fclose(file);
}

static void free_list(char **list) {
  while (*list) free(*list++);
}

static bool has_hook(pid_t pid) {
  FILE *file = fopen(arx_format("/proc/%d/environ", pid).text, "re");
  char *entry = NULL;
  bool is_preloaded = false, is_set_up = false;
  for (size_t size = 0; file && getdelim(&entry, &size, '\0', file) > 0;) {
    is_preloaded |= strstr(entry, "LD_PRELOAD=") == entry && strstr(entry, JOB_HOOK);
    is_set_up |= strstr(entry, JOB_PROGRAM_VARIABLE "=") == entry;
  }
  free(entry);
  if (file) fclose(file);
  return is_preloaded && is_set_up;
}

typedef enum sighting { OTHER_PROGRAM, IN_ORDER, ESCAPED } sighting;

static sighting look_at(pid_t pid, const job_place *place) {
  char *words[MAX_WORDS + 1];
  job_command c;
  read_list(arx_format("/proc/%d/cmdline", pid).text, '\0', words);
  const char *program = words[0] ? basename(words[0]) : "";
  const bool runs_container = !strcmp(program, "docker") || !strcmp(program, "podman");
  job_command_read(&c, words, runs_container);
  sighting seen = c.entry ? IN_ORDER : OTHER_PROGRAM;
  if (c.entry && !job_is_apart(&c, place) && (runs_container || !has_hook(pid))) {
    if (job_command_lacks(&c, JOB_BOXES) || (c.alone_by && place->rank))
      seen = ESCAPED;
    else if (job_serves_job(&c, place))
      arx_tell_launcher(ARX_NEWS_SERVER, "");
  }
  free_list(words);
  return seen;
}

/* Appends the children of all the process's threads to `queue`, and returns its new length. */
static int add_children(pid_t pid, pid_t queue[MAX_PROCESSES], int count) {
  glob_t threads = {0};
  glob(arx_format("/proc/%d/task/*/children", pid).text, GLOB_NOSORT, NULL, &threads);
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char *children[MAX_WORDS + 1];
    read_list(threads.gl_pathv[i], ' ', children);
    for (char **child = children; *child && count < MAX_PROCESSES; child++)
      queue[count++] = (pid_t)strtol(*child, NULL, 10);
    free_list(children);
  }
  globfree(&threads);
  return count;
}

/* Returns the first of this process's descendants that has escaped, or 0. It does not look below a framework.
 */
static pid_t find_escaped(const job_place *place) {
  pid_t queue[MAX_PROCESSES] = {getpid()};
  for (int next = 0, count = 1; next < count; next++) {
    const sighting seen = look_at(queue[next], place);
    if (seen == ESCAPED) return queue[next];
    if (seen == IN_ORDER) continue;
    count = add_children(queue[next], queue, count);
  }
  return 0;
}

static void *keep_looking(void *place) {
  /* A process must be seen twice, since its environment looks empty in the middle of an exec. */
  for (pid_t last = 0, found = 0; !found || found != last;) {
    arx_sleep(LOOK_EVERY);
    last = found;
    found = find_escaped(place);
  }
  arx_tell_launcher(ARX_NEWS_REFUSAL,
                    "the command has started a framework without arx's environment, so each box would run it "
                    "alone. Keep the environment, as in LD_PRELOAD=\"$LD_PRELOAD:FILE\", or move `arx run "
                    "--boxes` to just before the framework: inside the script, `sudo` or container");
  return NULL;
}

void job_start_lookout(const job_place *place) {
  pthread_t thread;
  if (!pthread_create(&thread, NULL, keep_looking, (void *)place)) pthread_detach(thread);
}
