#include "cli/job/wishes.h"

#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text/words.h"
#include "cli/environment.h"
#include "cli/job/calls.h"
#include "cli/job/frameworks.h"
#include "cli/job/interfaces.h"
#include "transport/common/config.h"

/* PyTorch's usual port. SGLang also takes some that follow the one it is given. */
enum { FIRST_PORT = 29500, PORT_STEP = 20, PORT_TRIES = 100 };

/* The framework's flag, or else the variable. */
static bool read_wish(char **command, job_fact fact, const char *variable, char text[ARX_SETTING_BYTES]) {
  const char *flag = job_flag_given(command, fact);
  if (!flag) return arx_variable(variable, text);
  arx_setting_tidy(flag, text);
  return text[0];
}

/* A framework opens its port long after it starts, so launchers also claim it by an abstract name. */
static bool claim_port(int port) {
  struct sockaddr_un name = {AF_UNIX};
  snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "arx-run-port-%d", port);
  const int trial = job_listen(port);
  if (trial < 0) return false;
  close(trial);
  const int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (claim < 0) return false;
  if (!bind(claim, (const struct sockaddr *)&name, sizeof name)) return true;
  close(claim);
  return false;
}

static arx_status read_head(char **command, job_wishes *wishes, arx_error *error) {
  char port[ARX_SETTING_BYTES];
  if (job_lacks_endpoint(command))
    return arx_fail(error, ARX_ERROR_USAGE,
                    "torchrun has --rdzv-backend and no --rdzv-endpoint, so each box would meet only itself; "
                    "give both, or neither");
  read_wish(command, JOB_ADDRESS, "MASTER_ADDR", wishes->address);
  read_wish(command, JOB_PORT, "MASTER_PORT", port);
  const char *endpoint = job_flag_given(command, JOB_ENDPOINT);
  const char *colon = endpoint ? strrchr(endpoint, ':') : NULL;
  if (colon) {
    const int brackets = endpoint[0] == '[' && colon[-1] == ']';
    snprintf(wishes->address, sizeof wishes->address, "%.*s", (int)(colon - endpoint) - 2 * brackets,
             endpoint + brackets);
    arx_setting_tidy(colon + 1, port);
  }
  wishes->has_address = wishes->address[0] && job_is_this_box(wishes->address);

  uint64_t number;
  if ((wishes->port_is_given = port[0])) {
    if (!arx_parse_whole(port, &number) || !number || number > UINT16_MAX)
      return arx_fail(
          error, ARX_ERROR_USAGE,
          "MASTER_PORT, or the command's flag for it, is no port; give 1 to 65535, or leave it out");
    wishes->port = (int)number;
    return ARX_OK;
  }
  for (int i = 0; i < PORT_TRIES; i++)
    if (claim_port(wishes->port = FIRST_PORT + i * PORT_STEP)) return ARX_OK;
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

/* torchrun also takes a range, such as 1:4. */
static arx_status check_count(char **command, int boxes, arx_error *error) {
  const char *given = job_flag_given(command, JOB_BOXES);
  uint64_t count;
  if (!given || !arx_parse_whole(given, &count) || count == (uint64_t)boxes) return ARX_OK;
  return arx_fail(error, ARX_ERROR_USAGE,
                  "--boxes is %d, but the command's --nnodes is not; correct one, or leave --nnodes out",
                  boxes);
}

arx_status job_wishes_read(const job_options *options, char **command, job_wishes *wishes, arx_error *error) {
  char text[ARX_SETTING_BYTES];
  uint64_t rank;
  *wishes = (job_wishes){*options, JOB_NONE};
  if (check_count(command, options->boxes, error) ||
      arx_setting_number(ARX_SET_TUNER_MODE, &wishes->tuner_mode, error))
    return error->status;
  if (!arx_setting_text(ARX_SET_JOB, text)) wishes->command = digest(command);
  if (read_wish(command, JOB_RANK, "RANK", text)) {
    if (!arx_parse_whole(text, &rank) || rank >= (uint64_t)options->boxes)
      return arx_fail(error, ARX_ERROR_USAGE,
                      "RANK, or the command's flag for it, is no rank; give 0 to %d, or leave it out",
                      options->boxes - 1);
    wishes->rank = (int)rank;
  }
  return read_head(command, wishes, error);
}
