/* What the user has already said of this box's place in the job, by flag or by variable. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text/words.h"
#include "cli/environment.h"
#include "cli/job/frameworks.h"
#include "cli/job/job.h"
#include "transport/common/config.h"

/* PyTorch's usual port. SGLang also takes some that follow the one it is given. */
enum { FIRST_PORT = 29500, PORT_STEP = 20, PORT_TRIES = 100 };

/* The framework's flag, or else the variable. */
static bool read_given(char **command, job_flag which, const char *variable, char text[ARX_SETTING_BYTES]) {
  const char *flag = job_flag_given(command, which);
  if (!flag) return arx_variable(variable, text);
  arx_setting_trim(flag, text);
  return text[0];
}

/* A framework opens its port long after it starts, so launchers also claim it among themselves. */
static bool claim_port(int port) {
  char name[32];
  snprintf(name, sizeof name, "arx-run-port-%d", port);
  const int trial = cluster_listen(&(arx_endpoint){.v4 = {AF_INET, htons((uint16_t)port)}});
  return trial >= 0 && !close(trial) && cluster_claim(name) >= 0;
}

static arx_status read_head(char **command, job_options *options, arx_error *error) {
  char port[ARX_SETTING_BYTES];
  if (job_lacks_endpoint(command))
    return arx_fail(error, ARX_ERROR_USAGE,
                    "torchrun has --rdzv-backend and no --rdzv-endpoint, so each box would meet only itself; "
                    "give both, or neither");
  read_given(command, JOB_ADDRESS, "MASTER_ADDR", options->address);
  read_given(command, JOB_PORT, "MASTER_PORT", port);
  const char *endpoint = job_flag_given(command, JOB_ENDPOINT);
  const char *colon = endpoint ? strrchr(endpoint, ':') : NULL;
  if (colon) {
    const int brackets = endpoint[0] == '[' && colon[-1] == ']';
    snprintf(options->address, sizeof options->address, "%.*s", (int)(colon - endpoint) - 2 * brackets,
             endpoint + brackets);
    arx_setting_trim(colon + 1, port);
  }
  options->request.names_address = options->address[0] != '\0';
  options->request.has_address = options->address[0] && job_is_this_box(options->address);

  uint64_t number;
  if (port[0]) {
    if (!arx_parse_whole(port, &number) || !number || number > UINT16_MAX)
      return arx_fail(
          error, ARX_ERROR_USAGE,
          "MASTER_PORT, or the command's flag for it, is not a port; give 1 to 65535, or leave it out");
    options->request.port = (uint16_t)number;
    return ARX_OK;
  }
  for (int i = 0; i < PORT_TRIES; i++)
    if (claim_port(options->free_port = FIRST_PORT + i * PORT_STEP)) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "no TCP port from %d on is free (%m); set MASTER_PORT",
                  FIRST_PORT);
}

/* The digest goes to other boxes, and the command may hold a key. 16 bits tell two jobs apart, and are too
 * few to recover a key from. The program may be installed in another folder on each box. */
static uint16_t digest(char **command) {
  uint64_t pair[2] = {0};
  for (int i = 0; command[i]; i++) {
    const char *word = i ? command[i] : basename(command[i]);
    if (job_word_is_per_box(command, i)) continue;
    pair[1] = arx_hash(word, strlen(word));
    pair[0] = arx_hash(pair, sizeof pair);
  }
  return (uint16_t)(pair[0] >> 32);
}

arx_status job_options_complete(job_options *options, char **command, arx_error *error) {
  job_request *request = &options->request;
  const char *count = job_flag_given(command, JOB_BOXES); /* torchrun also takes a range, such as 1:4 */
  char text[ARX_SETTING_BYTES];
  uint64_t number;
  long tuner_mode;
  if (count && arx_parse_whole(count, &number) && number != (uint64_t)options->boxes)
    return arx_fail(error, ARX_ERROR_USAGE,
                    "--boxes is %d, but the command's --nnodes is not; correct one, or leave --nnodes out",
                    options->boxes);
  if (arx_setting_number(ARX_SET_TUNER_MODE, &tuner_mode, error)) return error->status;
  *request = (job_request){.command = arx_setting_text(ARX_SET_JOB, text) ? 0 : digest(command),
                           .boxes = (int16_t)options->boxes,
                           .rank = JOB_NONE,
                           .plugins_only = options->plugins_only,
                           .tuner_mode = (uint8_t)tuner_mode};
  arx_append(request->head, sizeof request->head, "%s", options->head ? options->head : "");
  arx_clean_name(request->head, sizeof request->head);
  if (read_given(command, JOB_RANK, "RANK", text)) {
    if (!arx_parse_whole(text, &number) || number >= (uint64_t)options->boxes)
      return arx_fail(error, ARX_ERROR_USAGE,
                      "RANK, or the command's flag for it, is not a rank; give 0 to %d, or leave it out",
                      options->boxes - 1);
    request->rank = (int16_t)number;
  }
  return read_head(command, options, error);
}
