/* Gives arx's flags to a framework that a script starts. With --boxes, the boxes have met by then, so the
 * script's own flags can no longer choose the head: where they contradict the job, the job ends with a
 * refusal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/launcher.h"
#include "base/text/words.h"
#include "cli/environment.h"
#include "cli/job/job.h"

#define PLACE_VARIABLE "_ARX_PLACE" /* a job_place. The script is free to change RANK and the like */

arx_status job_stand_in_prepare(const job_place *place, arx_error *error) {
  char program[PATH_MAX];
  static const job_place nowhere;
  if (!place) place = &nowhere;
  const arx_line text = arx_format("%d %d %d %s", place->boxes, place->rank, place->port, place->address);
  if (!realpath("/proc/self/exe", program) || setenv(JOB_PROGRAM_VARIABLE, program, 1) ||
      setenv(PLACE_VARIABLE, text.text, 1))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot prepare the command's environment: %m");
  return arx_preload(JOB_HOOK, error);
}

static arx_status read_place(job_place *place, arx_error *error) {
  char *text = getenv(PLACE_VARIABLE);
  int *const numbers[] = {&place->boxes, &place->rank, &place->port};
  for (int i = 0; text && i < 3; i++) *numbers[i] = (int)strtol(text, &text, 10);
  if (!text || *text != ' ')
    return arx_fail(error, ARX_ERROR_USAGE,
                    "the command has dropped the variable " PLACE_VARIABLE "; pass it on");
  ARX_APPEND(place->address, "%s", text + 1);
  return ARX_OK;
}

/* Fails if the script's flags and those that arx would add make different boxes the head. Otherwise, a rank
 * that the script gives replaces the one in `place`. */
static arx_status check_head(const job_command *c, job_place *place, arx_error *error) {
  char address[ARX_SETTING_BYTES], port[ARX_SETTING_BYTES];
  uint64_t number;
  const bool has_rank = c->given[JOB_RANK] && arx_parse_whole(c->given[JOB_RANK], &number);
  const int rank = has_rank ? (int)number : place->rank;
  const char *culprit = NULL;
  job_read_head(c, address, port);
  const bool gets_address = job_command_lacks(c, JOB_ADDRESS) || job_command_lacks(c, JOB_ENDPOINT);
  if (gets_address && !rank != !place->rank)
    culprit = "rank";
  else if (!has_rank && address[0] && strcmp(address, place->address) != 0 &&
           cluster_is_this_box(address) != !rank)
    culprit = "address for the head";
  else if (!has_rank && !rank && c->is_worker)
    culprit = "--headless or data-parallel rank";
  if (culprit)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "the command gives its framework its own %s, which does not fit this box's rank, %d. Leave "
        "that flag out, or name the head with `arx run --head`",
        culprit, place->rank);
  place->rank = rank;
  return ARX_OK;
}

bool job_serves_job(const job_command *c, const job_place *place) {
  /* A script on the head starts Ray in order to run something else on it. */
  return c->framework->is_server && (c->framework->flags[JOB_BOXES].name || place->rank);
}

static arx_status complete(job_command *c, char **words, arx_error *error) {
  job_place place = {0};
  if (job_command_take(c, words, error) || read_place(&place, error) || arx_restore_serving(error) ||
      job_serving_apply(c, error))
    return error->status;
  if (!place.boxes) return ARX_OK;
  if (job_is_apart(c, &place)) {
    if (!c->only_helps)
      job_say("a framework's %s is not %d, so it gets no flags and is no part of the job",
              c->framework->flags[JOB_BOXES].name, place.boxes);
    return ARX_OK;
  }
  if (job_command_check(c, place.rank != 0, error) || check_head(c, &place, error) ||
      cluster_read_named_addresses(&(cluster_named_addresses){0}, error))
    return error->status;
  if (job_serves_job(c, &place)) arx_tell_launcher(ARX_NEWS_SERVER, "");
  job_say("%s", job_command_add_flags(c, &place).text);
  return ARX_OK;
}

int job_stand_in(char **words) {
  static job_command command;
  arx_error error;
  setenv(JOB_PROGRAM_VARIABLE, "", 1);
  if (complete(&command, words + 1, &error)) {
    arx_tell_launcher(ARX_NEWS_REFUSAL, error.text); /* the script may ignore the status */
    job_say("%s", error.text);
    return ARX_EXIT_USAGE;
  }
  execv(words[0], command.words);
  return arx_say(ARX_EXIT_CANNOT_RUN, "cannot start the framework again with its flags: %m");
}
