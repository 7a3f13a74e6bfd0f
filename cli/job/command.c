/* The multi-node flags in the user's command. The table follows the source of vLLM 0.36, SGLang 1.0 and
 * PyTorch 2.14, which all parse with Python's argparse. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/job.h"
#include "transport/common/config.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct flag {
  const char *name, *alias;
  const char *variable;      /* a variable that the framework reads instead of the flag */
  const char *const *unless; /* never add the flag if the command has one of these: FLAG or FLAG=VALUE */
} flag;

typedef struct framework {
  const char *program, *verb, *module; /* `PROGRAM [VERB]`, or `python -m MODULE` */
  /* The flags that take no value. Set only for torchrun, whose flags end at the script's name: the list is
   * needed to tell that name from a flag's value. */
  const char *const *switches;
  flag flags[JOB_FLAGS];
} framework;

#define VLLM_ON_RAY "--distributed-executor-backend=ray", "--data-parallel-backend=ray", "-dpb=ray"
#define VLLM_SERVES_ON_EVERY_BOX                                                                      \
  "--data-parallel-rank", "-dpn", "--data-parallel-external-lb", "-dpe", "--data-parallel-hybrid-lb", \
      "-dph", "--data-parallel-multi-port-external-lb", "-dpm"
#define OWN_RENDEZVOUS "--standalone", "--rdzv-endpoint"

static const framework frameworks[] = {
    {"vllm", "serve",
     .flags = {[JOB_BOXES] = {"--nnodes", "-n", .unless = LIST(VLLM_ON_RAY)},
               [JOB_RANK] = {"--node-rank", "-r", .unless = LIST(VLLM_ON_RAY)},
               [JOB_ADDRESS] = {"--master-addr", .unless = LIST(VLLM_ON_RAY)},
               [JOB_PORT] = {"--master-port", .unless = LIST(VLLM_ON_RAY)},
               [JOB_HEADLESS] = {"--headless", .unless = LIST(VLLM_ON_RAY, VLLM_SERVES_ON_EVERY_BOX)}}},
    {"sglang", "serve", "sglang.launch_server",
     .flags = {[JOB_BOXES] = {"--nnodes"},
               [JOB_RANK] = {"--node-rank"},
               [JOB_ENDPOINT] = {"--dist-init-addr", "--nccl-init-addr"}}},
    {"torchrun",
     NULL,
     "torch.distributed.run",
     LIST("--standalone", "-m", "--module", "--no-python", "--run-path", "--virtual-local-rank"),
     {[JOB_BOXES] = {"--nnodes", NULL, "PET_NNODES", LIST("--standalone")},
      [JOB_RANK] = {"--node-rank", NULL, "PET_NODE_RANK", LIST("--standalone")},
      [JOB_ADDRESS] = {"--master-addr", NULL, "PET_MASTER_ADDR", LIST(OWN_RENDEZVOUS)},
      [JOB_PORT] = {"--master-port", NULL, "PET_MASTER_PORT", LIST(OWN_RENDEZVOUS)}}},
};

/* argparse accepts an abbreviated long flag, and the frameworks accept _ for -. */
static bool is_flag(const char *word, const char *name) {
  const size_t length = strcspn(word, "="), whole = strcspn(name, "=");
  if (length > whole || (length < whole && length < strlen("--abc"))) return false;
  for (size_t i = 0; i < length; i++)
    if (word[i] != name[i] && !(i > 1 && word[i] == '_' && name[i] == '-')) return false;
  return true;
}

static bool takes_next_word(const framework *known, const char *word) {
  for (const char *const *name = known->switches; *name; name++)
    if (is_flag(word, *name)) return false;
  return word[1] == '-' ? !strchr(word, '=') : strlen(word) == 2;
}

/* If `words` starts with the framework's name, as in `vllm serve`, the number of words in it; otherwise 0. */
static int name_length(char **words, const framework *known) {
  if (!words[0]) return 0;
  const char *program = basename(words[0]);
  if (!strcmp(program, known->program)) {
    if (!known->verb) return 1;
    return words[1] && !strcmp(words[1], known->verb) ? 2 : 0;
  }
  if (!known->module || strncmp(program, "python", strlen("python")) != 0) return 0;
  for (int i = 1; words[i] && words[i][0] == '-' && words[i + 1]; i++)
    if (!strcmp(words[i], "-m")) return strcmp(words[i + 1], known->module) ? 0 : i + 2;
  return 0;
}

/* Whether the program just runs the command that follows it. arx looks for a framework among the arguments of
 * these programs only, since any other may have "vllm serve" there for its own reasons. */
static bool is_wrapper(const char *word) {
  for (const char *const *name = LIST("env", "nice", "nsys", "numactl", "taskset", "uv"); *name; name++)
    if (!strcmp(basename(word), *name)) return true;
  return false;
}

/* Returns the command's framework, and sets `first` and `end`. Any other program gets an empty framework. */
static const framework *find_framework(job_command *c) {
  static const framework none;
  for (int at = 0; at < (is_wrapper(c->words[0]) ? c->count : 1); at++)
    for (const framework *known = frameworks; known < frameworks + sizeof frameworks / sizeof none; known++) {
      const int length = name_length(c->words + at, known);
      if (!length) continue;
      for (c->end = c->first = at + length; c->end < c->count && strcmp(c->words[c->end], "--") != 0;
           c->end++) {
        if (known->switches && c->words[c->end][0] != '-') break;
        if (known->switches && takes_next_word(known, c->words[c->end]) && c->end + 1 < c->count) c->end++;
      }
      return known;
    }
  return &none;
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

/* Whether the command has any of `flags`, each of which is a FLAG or a FLAG=VALUE. */
static bool has_any(const job_command *c, const char *const *flags) {
  for (; flags && *flags; flags++)
    for (int at = c->first; at < c->end; at++) {
      const char *value = value_at(c, at, *flags), *equals = strchr(*flags, '=');
      if (value && (!equals || !strcmp(value, equals + 1))) return true;
    }
  return false;
}

/* Fills in `given` (a repeated flag's last value wins) and the digest. The digest goes to other boxes, and
 * the command may hold a secret: 16 bits tell two jobs apart, but are too few to reveal a secret. */
static void read_words(job_command *c) {
  uint64_t hashes[2] = {0}; /* the running hash, and the hash of the current word */
  for (int at = 0; at < c->count; at++) {
    const char *word = at ? c->words[at] : basename(c->words[at]); /* the folder may differ between boxes */
    bool is_per_box = word == c->given[JOB_RANK]; /* the value of --node-rank; the digest skips such words */
    for (job_flag which = 0; which < JOB_FLAGS; which++) {
      const flag *known = &c->framework->flags[which];
      const char *value = value_at(c, at, known->name);
      if (!value) value = value_at(c, at, known->alias);
      is_per_box |= value && (which == JOB_RANK || which == JOB_HEADLESS);
      if (!value && !at && known->variable) value = getenv(known->variable);
      if (value) c->given[which] = value;
    }
    hashes[1] = arx_hash(word, strlen(word));
    if (!is_per_box) hashes[0] = arx_hash(hashes, sizeof hashes);
  }
  c->digest = (uint16_t)(hashes[0] >> 32);
}

arx_status job_command_parse(job_command *c, char **words, arx_error *error) {
  for (c->count = 1; words[c->count];) c->count++;
  c->words = (char **)calloc(c->count + 2 * JOB_FLAGS + 1, sizeof *words); /* with room for added flags */
  for (int i = 0; i < c->count; i++) {
    if (!c->words || !(c->words[i] = strdup(words[i])))
      return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
    memset(words[i], 0, strlen(words[i]));
  }
  c->is_doctor = name_length(c->words, &(framework){"arx", "doctor"});
  c->framework = find_framework(c);
  c->is_server = (c->framework->verb && !strcmp(c->framework->verb, "serve")) ||
                 name_length(c->words, &(framework){"ray", "start"});
  read_words(c);
  if (!has_any(c, LIST("--rdzv-backend")) || has_any(c, LIST(OWN_RENDEZVOUS, "--rdzv-backend=static")) ||
      getenv("PET_RDZV_ENDPOINT"))
    return ARX_OK;
  return arx_fail(error, ARX_ERROR_USAGE,
                  "torchrun has --rdzv-backend and no --rdzv-endpoint, so each box would meet only itself; "
                  "give both, or neither");
}

arx_line job_command_add_flags(job_command *c, arx_line values[JOB_FLAGS], bool is_head) {
  arx_line added = {""};
  char *flags[2 * JOB_FLAGS];
  int count = 0;
  for (job_flag which = 0; which < JOB_FLAGS; which++) {
    const flag *wanted = &c->framework->flags[which];
    if (!wanted->name || (which == JOB_HEADLESS && is_head) || c->given[which] || has_any(c, wanted->unless))
      continue;
    flags[count++] = (char *)wanted->name;
    if (which != JOB_HEADLESS) flags[count++] = values[which].text;
  }
  /* vLLM and SGLang need the model before any flag, so add at the end. torchrun passes everything after the
   * script's name to the script, so add at the start. */
  const int place = c->framework->switches ? c->first : c->end;
  for (int i = c->count - 1; i >= place; i--) c->words[i + count] = c->words[i];
  for (int i = 0; i < count; i++) ARX_APPEND(added.text, " %s", c->words[place + i] = flags[i]);
  return added;
}
