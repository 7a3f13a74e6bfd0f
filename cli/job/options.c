/* Reads the rank, address and port that the user has already given, by flag or by variable. Errors never
 * repeat a value, since a secret may have slipped into a flag's place. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text/words.h"
#include "cli/environment.h"
#include "cli/job/job.h"

/* The step leaves room for SGLang, which also uses the next few ports. */
enum { FIRST_PORT = CLUSTER_MASTER_PORT, PORT_STEP = 20, PORT_TRIES = 100 };

/* Reads the value of the framework's flag, or else the variable. Returns whether there is one. */
static bool read_given(const char *flag_value, const char *variable, char text[ARX_SETTING_BYTES]) {
  if (!flag_value) return arx_variable(variable, text);
  arx_setting_trim(flag_value, text);
  return text[0];
}

/* Claims the port if it is free. A framework opens its port long after it starts, so a lock keeps other
 * launchers off the port until this process and its children have exited. */
static bool claim_port(uint16_t port) {
  const int trial = cluster_listen(&(arx_endpoint){.v4 = {AF_INET, htons(port)}});
  return trial >= 0 && !close(trial) && cluster_claim(arx_format("arx-run-port-%d", port).text) >= 0;
}

void job_read_head(const job_command *command, char address[ARX_SETTING_BYTES],
                   char port[ARX_SETTING_BYTES]) {
  const char *const *given = command->given, *endpoint = given[JOB_ENDPOINT];
  const char *host = endpoint ? endpoint : given[JOB_ADDRESS] ? given[JOB_ADDRESS] : given[JOB_COORDINATOR];
  arx_setting_trim(host ? host : "", address);
  arx_setting_trim(given[JOB_PORT] ? given[JOB_PORT] : "", port);
  const char *colon = endpoint ? strrchr(endpoint, ':') : NULL;
  if (!colon) return;
  const int brackets = endpoint[0] == '[' && colon[-1] == ']';
  snprintf(address, ARX_SETTING_BYTES, "%.*s", (int)(colon - endpoint) - 2 * brackets, endpoint + brackets);
  arx_setting_trim(colon + 1, port);
}

static arx_status read_address_and_port(job_options *options, arx_error *error) {
  job_request *request = &options->request;
  char port[ARX_SETTING_BYTES];
  job_read_head(&options->command, options->address, port);
  if (!options->address[0]) arx_variable("MASTER_ADDR", options->address);
  if (!port[0]) arx_variable("MASTER_PORT", port);
  request->address_given = options->address[0] != '\0';
  request->address_is_local = request->address_given && cluster_is_this_box(options->address);

  uint64_t number = 0;
  if (port[0] && (!arx_parse_whole(port, &number) || !number || number > UINT16_MAX))
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "MASTER_PORT, or the command's flag for it, is not a port; give 1 to 65535, or leave it out");
  request->port = (uint16_t)number;
  for (int i = 0; i < PORT_TRIES; i++)
    if (request->port || claim_port(request->free_port = (uint16_t)(FIRST_PORT + i * PORT_STEP)))
      return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "no TCP port from %d on is free (%m); set MASTER_PORT",
                  FIRST_PORT);
}

arx_status job_options_complete(job_options *options, arx_error *error) {
  job_request *request = &options->request;
  char text[ARX_SETTING_BYTES];
  uint64_t number;
  long tuner_mode;
  if (job_command_has_other_size(&options->command, options->boxes))
    return arx_fail(error, ARX_ERROR_USAGE,
                    "--boxes is %d, but the command's %s differs; correct one, or leave that flag out",
                    options->boxes, options->command.framework->flags[JOB_BOXES].name);
  const bool is_named = arx_setting_text(ARX_SET_JOB, text); /* else the workers have this command too */
  if (job_command_check(&options->command, !is_named, error)) return error->status;
  if (arx_setting_number(ARX_SET_TUNER_MODE, &tuner_mode, error)) return error->status;
  const bool has_rank =
      read_given(options->command.given[JOB_RANK], "RANK", text) || arx_variable("NODE_RANK", text);
  if (has_rank && (!arx_parse_whole(text, &number) || number >= (uint64_t)options->boxes))
    return arx_fail(error, ARX_ERROR_USAGE,
                    "RANK, NODE_RANK or --node-rank is not a rank; give 0 to %d, or leave it out",
                    options->boxes - 1);
  request->rank = (int16_t)(has_rank ? (int)number : JOB_NONE);
  request->boxes = (int16_t)options->boxes;
  request->tuner_mode = (uint8_t)tuner_mode;
  request->serving = (uint8_t)(arx_is_on(ARX_SET_DETERMINISTIC) | arx_is_on(ARX_SET_OVERLAP) << 1);
  request->digest = is_named ? 0 : options->command.digest;
  request->is_worker = options->command.is_worker;
  arx_append(request->head, sizeof request->head, "%s", options->head);
  arx_clean_name(request->head, sizeof request->head);
  return read_address_and_port(options, error);
}
