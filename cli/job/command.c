/* Reads the multi-node flags in the user's command, and adds those that it lacks. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text/words.h"
#include "cli/job/job.h"
#include "transport/common/config.h"

/* Python's argparse accepts an abbreviated long flag, and the frameworks take _ and - alike. */
static bool is_flag(const char *word, const char *name) {
  const size_t length = strcspn(word, "="), whole = strcspn(name, "=");
  if (length > whole || (length < whole && length < strlen("--abc"))) return false;
  for (size_t i = 0; i < length; i++)
    if (word[i] != name[i] && !(i > 1 && strchr("_-", word[i]) && strchr("_-", name[i]))) return false;
  return true;
}

static bool takes_next_word(const job_framework *known, const char *word) {
  for (const char *const *name = known->switches; *name; name++)
    if (is_flag(word, *name)) return false;
  return word[1] == '-' ? !strchr(word, '=') : strlen(word) == 2;
}

bool job_is_among(const char *word, const char *const *list) {
  for (; *list; list++)
    if (!strcmp(word, *list)) return true;
  return false;
}

/* Whether the program just runs the command that follows it. Before the boxes meet, arx looks for a framework
 * among the arguments of these programs only, since any other may have "vllm serve" there for its own
 * reasons. */
static bool is_wrapper(const char *word) {
  return job_is_among(basename(word), JOB_LIST("env", "nice", "nsys", "numactl", "taskset", "uv"));
}

/* Sets `entry`, `framework`, `first` and `end`. */
static void find_framework(job_command *c, bool anywhere) {
  static const job_framework none;
  int at = 0, length = 0;
  while (!(c->entry = job_find_entry(c->words + at, &length)) && anywhere && at < c->count) at++;
  c->framework = c->entry ? c->entry->framework : &none;
  if (!c->entry) return;
  c->is_wrapped = at > 0;
  const bool ends_at_script = c->framework->switches;
  for (c->end = c->first = at + length; c->end < c->count && strcmp(c->words[c->end], "--") != 0; c->end++) {
    if (ends_at_script && c->words[c->end][0] != '-') break;
    if (ends_at_script && takes_next_word(c->framework, c->words[c->end]) && c->end + 1 < c->count) c->end++;
  }
}

/* If word `at` is the flag `name`, returns its value, which may be "". Otherwise NULL. */
static const char *value_at(const job_command *c, int at, const char *name) {
  const char *word = c->words[at], *equals = strchr(word, '=');
  if (!name || at < c->first || at >= c->end) return NULL;
  if (strlen(name) == 2 && !strncmp(word, name, 2) && isdigit((unsigned char)word[2])) return word + 2;
  if (!is_flag(word, name)) return NULL;
  if (equals) return equals + 1;
  return at + 1 < c->end && strncmp(c->words[at + 1], "--", 2) != 0 ? c->words[at + 1] : "";
}

const char *job_command_value(const job_command *c, const char *flag) {
  const char *value = NULL;
  for (int at = c->end - 1; at >= c->first && !value; at--) value = value_at(c, at, flag);
  return value;
}

static const char *flag_value_at(const job_command *c, int at, job_flag which) {
  const char *value = value_at(c, at, c->framework->flags[which].name);
  return value ? value : value_at(c, at, c->framework->flags[which].alias);
}

/* Whether word `at` is one of the flags from `first` on, or the value of one. */
static bool belongs_to_flags_from(const job_command *c, int at, job_flag first) {
  for (job_flag which = first; which < JOB_FLAGS; which++)
    if (flag_value_at(c, at, which) ||
        (at && which != JOB_HEADLESS && flag_value_at(c, at - 1, which) == c->words[at]))
      return true;
  return false;
}

/* The first of `flags` that the command has, or NULL. Each is a FLAG or a FLAG=VALUE. */
static const char *find_any(const job_command *c, const char *const *flags) {
  for (; flags && *flags; flags++)
    for (int at = c->first; at < c->end; at++) {
      const char *value = value_at(c, at, *flags), *equals = strchr(*flags, '=');
      if (value && (!equals || !strcmp(value, equals + 1))) return *flags;
    }
  return NULL;
}

/* The digest goes to other boxes, and the command may hold a secret: 16 bits tell two jobs apart, but are too
 * few to reveal a secret. */
static uint16_t digest_of(const job_command *c) {
  uint64_t hashes[2] = {0}; /* the running hash, and the hash of the current word */
  for (int at = 0; at < c->count; at++) {
    const char *word = at ? c->words[at] : basename(c->words[at]); /* the folder may differ between boxes */
    hashes[1] = arx_hash(word, strlen(word));
    if (!belongs_to_flags_from(c, at, JOB_RANK)) hashes[0] = arx_hash(hashes, sizeof hashes);
  }
  return (uint16_t)(hashes[0] >> 32);
}

static bool is_above_zero(const char *value) {
  uint64_t number;
  return value && arx_parse_whole(value, &number) && number;
}

void job_command_read(job_command *c, char **words, bool anywhere) {
  *c = (job_command){words};
  while (words[c->count]) c->count++;
  find_framework(c, anywhere);
  for (job_flag which = 0; which < JOB_FLAGS; which++) {
    const char *variable = c->framework->flags[which].variable;
    c->given[which] = variable ? getenv(variable) : NULL;
    for (int at = c->first; at < c->end; at++) /* a repeated flag's last value wins */
      if (flag_value_at(c, at, which)) c->given[which] = flag_value_at(c, at, which);
  }
  c->digest = digest_of(c);
  c->is_doctor = c->count > 1 && !strcmp(basename(words[0]), "arx") && !strcmp(words[1], "doctor");
  c->only_helps = find_any(c, JOB_LIST("--help", "-h"));
  c->alone_by = find_any(c, c->framework->alone);
  c->is_worker = c->given[JOB_HEADLESS] || is_above_zero(c->given[JOB_REPLICA]) ||
                 is_above_zero(c->given[JOB_FIRST_REPLICA]);
  /* torchrun's endpoint is rank 0's only with the static back end. Any other elects its own rank 0. */
  if (!c->framework->flags[JOB_ENDPOINT].variable) return;
  const char *backend = job_command_value(c, "--rdzv-backend");
  if (!backend) backend = getenv("PET_RDZV_BACKEND");
  const bool elects = backend && strcmp(backend, "static") != 0;
  const bool stands_alone = find_any(c, JOB_LIST("--standalone"));
  c->lacks_endpoint = elects && !stands_alone && !c->given[JOB_ENDPOINT];
  if (elects || stands_alone) c->given[JOB_ENDPOINT] = NULL;
}

arx_status job_command_take(job_command *c, char **words, arx_error *error) {
  size_t count = 0, bytes = 0;
  for (; words[count]; count++) bytes += strlen(words[count]) + 1;
  const size_t room = count + 2 * JOB_FLAGS + 1;                  /* for added flags too */
  char **copy = (char **)calloc(1, room * sizeof *words + bytes); /* the text follows the pointers */
  if (!copy) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  char *text = (char *)(copy + room);
  for (size_t i = 0; i < count; i++) {
    const size_t length = strlen(words[i]);
    copy[i] = memcpy(text, words[i], length + 1);
    text += length + 1;
    memset(words[i], 0, length);
  }
  job_command_read(c, copy, count && is_wrapper(copy[0]));
  return ARX_OK;
}

bool job_command_lacks(const job_command *c, job_flag which) {
  const job_spelling *flag = &c->framework->flags[which];
  if (which == JOB_ENDPOINT && c->framework->flags[JOB_ADDRESS].name)
    return false; /* two flags say the same */
  return flag->name && !c->given[which] && !c->alone_by && !find_any(c, flag->unless);
}

bool job_command_has_other_size(const job_command *c, int boxes) {
  uint64_t number; /* torchrun also takes a range, such as 1:4 */
  return c->given[JOB_BOXES] && arx_parse_whole(c->given[JOB_BOXES], &number) && number != (uint64_t)boxes;
}

arx_status job_command_check(const job_command *c, bool runs_on_worker, arx_error *error) {
  if (c->lacks_endpoint)
    return arx_fail(error, ARX_ERROR_USAGE,
                    "torchrun has --rdzv-backend and no --rdzv-endpoint, so each box would meet only itself; "
                    "give both, or neither");
  if (!c->alone_by || !runs_on_worker) return ARX_OK;
  return arx_fail(error, ARX_ERROR_USAGE,
                  "with %s, each box would start a server of its own. Leave that flag out, and arx joins the "
                  "boxes%s",
                  c->alone_by,
                  strstr(c->alone_by, "ray")
                      ? " without Ray; or start this server on the head alone (--head), and `ray start "
                        "--block` on the other boxes"
                      : "");
}

/* Inserts a word before words[place], which is one of the framework's flags or the word after them. */
static void insert(job_command *c, int place, const char *word) {
  for (int i = c->count++; i >= place; i--) c->words[i + 1] = c->words[i];
  c->words[place] = (char *)word;
  c->end++;
}

void job_command_append(job_command *c, const char *word) { insert(c, c->end, word); }

/* Makes a command that has JOB_HEADLESS fit for it, and adds the changes to `said`. */
static void make_headless(job_command *c, arx_line *said) {
  for (job_flag which = JOB_API_SERVERS; which < JOB_FLAGS; which++)
    if (c->given[which]) ARX_APPEND(said->text, "; %s is left to the head", c->framework->flags[which].name);
  for (int at = c->end - 1; at >= c->first; at--) { /* backwards, so a value goes before its flag does */
    if (!belongs_to_flags_from(c, at, JOB_API_SERVERS)) continue;
    for (int i = at; i < c->count; i++) c->words[i] = c->words[i + 1];
    c->count--, c->end--;
  }
  const job_entry *other = c->entry->headless;
  if (!other) return;
  char *name = c->words[c->first - 1];
  if (name[0] == '-') { /* as in -mNAME */
    strchr(name, 'm')[1] = '\0';
    insert(c, c->first++, name);
  }
  c->words[c->first - 1] = (char *)other->module;
  insert(c, c->first++, other->verb);
  ARX_APPEND(said->text, "; run as -m %s %s, which obeys --headless", other->module, other->verb);
}

arx_line job_command_add_flags(job_command *c, const job_place *place) {
  static const job_flag wanted[] = {JOB_BOXES, JOB_PROCESSES, JOB_RANK,    JOB_ADDRESS,
                                    JOB_PORT,  JOB_ENDPOINT,  JOB_HEADLESS};
  static arx_line values[JOB_FLAGS];
  values[JOB_BOXES] = values[JOB_PROCESSES] = arx_format("%d", place->boxes);
  values[JOB_RANK] = arx_format("%d", place->rank);
  values[JOB_ADDRESS] = arx_format("%s", place->address);
  values[JOB_PORT] = arx_format("%d", place->port);
  values[JOB_ENDPOINT] =
      arx_format(strchr(place->address, ':') ? "[%s]:%d" : "%s:%d", place->address, place->port);
  const bool is_headless = c->given[JOB_HEADLESS] || (place->rank && job_command_lacks(c, JOB_HEADLESS));
  /* vLLM and SGLang need the model before any flag, so add at the end. A launcher passes everything after the
   * script's name to the script, so add at the start. */
  const int start = c->framework->switches ? c->first : c->end;
  int at = start;
  for (const job_flag *which = wanted; which < wanted + sizeof wanted / sizeof *wanted; which++) {
    if (!job_command_lacks(c, *which) || (*which == JOB_HEADLESS && !is_headless)) continue;
    insert(c, at++, c->framework->flags[*which].name);
    if (*which != JOB_HEADLESS) insert(c, at++, values[*which].text);
  }
  arx_line said = arx_format("flags added:%s", at == start ? " none" : "");
  for (int i = start; i < at; i++) ARX_APPEND(said.text, " %s", c->words[i]);
  if (is_headless) make_headless(c, &said);
  return said;
}
