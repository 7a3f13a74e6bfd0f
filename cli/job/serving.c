/* What --strict, --deterministic and --overlap do to a server's command. ../environment.c sets their
 * variables, and python/arx_serving is what runs inside the server. */
#include <string.h>

#include "cli/environment.h"
#include "cli/job/job.h"

bool job_serving_needs_hook(const job_command *c) {
  return (arx_is_on(ARX_SET_STRICT) || arx_is_on(ARX_SET_OVERLAP)) && !c->is_doctor &&
         (!c->entry || c->is_wrapped);
}

static void blame(arx_line *text, const char *culprit, const char *fix) {
  if (text->text[0]) {
    arx_append(text->text, sizeof text->text, ". So does %s; %s", culprit, fix);
  } else {
    *text =
        arx_format("%s takes sums away from NCCL, so they do not follow arx's sum rule; %s", culprit, fix);
  }
}

/* Names each flag and variable that takes sums away from NCCL. The text is empty if there is none. */
static arx_line describe_own_sums(const job_command *c) {
  arx_line text = {0};
  char setting[ARX_SETTING_BYTES];
  for (const char *const *flag = c->framework->own_sums; flag && *flag; flag++) {
    const char *value = job_command_value(c, *flag);
    if (value && !job_is_among(value, c->framework->nccl_sums)) blame(&text, *flag, "leave it out");
  }
  for (const char *const *name = c->framework->own_sums_variables; name && *name; name++) {
    if (arx_variable(*name, setting) && !job_is_among(setting, JOB_LIST("0", "false", "False")))
      blame(&text, *name, "set it to 0");
  }
  return text;
}

static arx_status check_sums(const job_command *c, arx_error *error) {
  const arx_line text = describe_own_sums(c);
  if (!text.text[0]) return ARX_OK;
  if (arx_is_on(ARX_SET_STRICT))
    return arx_fail(error, ARX_ERROR_USAGE, "--strict is in force, and %s", text.text);
  job_say("warning: %s", text.text);
  return ARX_OK;
}

static arx_status add_worker(job_command *c, arx_error *error) {
  const char *flag = c->framework->worker, *theirs = job_command_value(c, flag);
  if (theirs && !strcmp(theirs, JOB_WORKER)) return ARX_OK;
  if (theirs && strcmp(theirs, "auto") != 0)
    return arx_fail(error, ARX_ERROR_USAGE,
                    "--deterministic and --overlap need %s for arx's worker; leave that flag out", flag);
  job_command_append(c, flag);
  job_command_append(c, JOB_WORKER);
  job_say("flags added: %s " JOB_WORKER, flag);
  return ARX_OK;
}

arx_status job_serving_apply(job_command *c, arx_error *error) {
  const job_framework *known = c->framework;
  const bool deterministic = arx_is_on(ARX_SET_DETERMINISTIC);
  if (c->only_helps) return ARX_OK;
  if (!job_serving_needs_hook(c) && check_sums(c, error)) return error->status;
  if (deterministic && known->deterministic && !job_command_value(c, known->deterministic)) {
    job_command_append(c, known->deterministic);
    job_say("flags added: %s", known->deterministic);
  }
  return known->worker && (deterministic || arx_is_on(ARX_SET_OVERLAP)) ? add_worker(c, error) : ARX_OK;
}
