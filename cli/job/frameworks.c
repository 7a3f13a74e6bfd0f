/* From the source of vLLM 0.36, SGLang 1.0 and PyTorch 2.14. All three parse with Python's argparse. */
#include "cli/job/frameworks.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct flag {
  const char *name, *alias;
  const char *variable;      /* which the framework reads in the flag's place */
  const char *const *unless; /* FLAG or FLAG=VALUE, with which it is an error or has no use */
} flag;

typedef struct framework {
  const char *program, *verb, *module; /* `PROGRAM [VERB]`, or `python -m MODULE` */
  const char *const *switches;         /* if its flags end at a script's name: those that take no value */
  flag flags[JOB_FACTS];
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
               [JOB_WORKER] = {"--headless", .unless = LIST(VLLM_ON_RAY, VLLM_SERVES_ON_EVERY_BOX)}}},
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

/* A command whose words from `first` to before `end` are its framework's flags. */
typedef struct reading {
  char **words;
  const framework *framework; /* NULL for any other program */
  int first, end, count;
} reading;

/* argparse takes the start of a long flag for the whole, and the frameworks take _ for -. */
static bool spells(const char *word, const char *name) {
  const size_t length = strcspn(word, "="), whole = strcspn(name, "=");
  if (length > whole || (length < whole && length < strlen("--abc"))) return false;
  for (size_t i = 0; i < length; i++)
    if (word[i] != name[i] && !(i > 1 && word[i] == '_' && name[i] == '-')) return false;
  return true;
}

static bool takes_next_word(const framework *known, const char *word) {
  for (const char *const *name = known->switches; *name; name++)
    if (spells(word, *name)) return false;
  return word[1] == '-' ? !strchr(word, '=') : strlen(word) == 2;
}

/* The position after the words that name the framework, or 0. */
static int after_name(char **words, const framework *known) {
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

/* Other programs may have a framework's name among their arguments for any reason. */
static bool is_wrapper(const char *word) {
  for (const char *const *name = LIST("env", "nice", "nsys", "numactl", "taskset", "uv"); *name; name++)
    if (!strcmp(basename(word), *name)) return true;
  return false;
}

static reading read_command(char **words) {
  reading r = {words};
  while (words[r.count]) r.count++;
  for (int at = 0; !r.framework && at < r.count && (!at || is_wrapper(words[0])); at++)
    for (size_t i = 0; i < sizeof frameworks / sizeof *frameworks; i++) {
      const int length = after_name(words + at, &frameworks[i]);
      if (length) r = (reading){words, &frameworks[i], at + length, .count = r.count};
    }
  for (r.end = r.first; r.framework && r.end < r.count && strcmp(words[r.end], "--") != 0; r.end++) {
    if (!r.framework->switches) continue;
    if (words[r.end][0] != '-') break;
    if (takes_next_word(r.framework, words[r.end]) && r.end + 1 < r.count) r.end++;
  }
  return r;
}

/* If word `at` is the flag `name`, what follows it. */
static const char *value_at(const reading *r, int at, const char *name) {
  const char *word = r->words[at], *equals = strchr(word, '=');
  if (!name || at < r->first || at >= r->end) return NULL;
  if (strlen(name) == 2 && !strncmp(word, name, 2) && isdigit((unsigned char)word[2])) return word + 2;
  if (!spells(word, name)) return NULL;
  if (equals) return equals + 1;
  return at + 1 < r->end && strncmp(r->words[at + 1], "--", 2) != 0 ? r->words[at + 1] : "";
}

static const char *flag_value_at(const reading *r, int at, job_fact fact) {
  if (!r->framework) return NULL;
  const char *value = value_at(r, at, r->framework->flags[fact].name);
  return value ? value : value_at(r, at, r->framework->flags[fact].alias);
}

static const char *given(const reading *r, job_fact fact) {
  for (int at = r->end - 1; at >= r->first; at--) { /* the last one counts */
    const char *value = flag_value_at(r, at, fact);
    if (value) return value;
  }
  const char *variable = r->framework ? r->framework->flags[fact].variable : NULL;
  return variable ? getenv(variable) : NULL;
}

static bool is_ruled_out(const reading *r, const flag *wanted) {
  for (const char *const *other = wanted->unless; other && *other; other++)
    for (int at = r->first; at < r->end; at++) {
      const char *value = value_at(r, at, *other), *equals = strchr(*other, '=');
      if (value && (!equals || !strcmp(value, equals + 1))) return true;
    }
  return false;
}

const char *job_flag_given(char **command, job_fact fact) {
  const reading r = read_command(command);
  return given(&r, fact);
}

bool job_word_is_per_box(char **command, int word) {
  const reading r = read_command(command);
  return flag_value_at(&r, word, JOB_RANK) || flag_value_at(&r, word, JOB_WORKER) ||
         (word && flag_value_at(&r, word - 1, JOB_RANK) == command[word]);
}

bool job_lacks_endpoint(char **command) {
  const reading r = read_command(command);
  const flag endpoint = {.unless = LIST(OWN_RENDEZVOUS, "--rdzv-backend=static")};
  return r.framework && r.framework->switches &&
         is_ruled_out(&r, &(flag){.unless = LIST("--rdzv-backend")}) && !is_ruled_out(&r, &endpoint) &&
         !getenv("PET_RDZV_ENDPOINT");
}

bool job_is_doctor(char **command) { return after_name(command, &(framework){"arx", "doctor"}); }

char **job_add_flags(char **command, const char *const values[JOB_FACTS], char *added, size_t capacity) {
  const reading r = read_command(command);
  char **whole = (char **)calloc(r.count + 2 * JOB_FACTS + 1, sizeof *whole), **next = whole;
  if (!whole) return NULL;
  /* A server wants its model first, and a script takes all that follows it. */
  const int place = r.framework && r.framework->switches ? r.first : r.end;
  for (int i = 0; i < place; i++) *next++ = command[i];
  for (job_fact fact = 0; r.framework && fact < JOB_FACTS; fact++) {
    const flag *wanted = &r.framework->flags[fact];
    if (!wanted->name || !values[fact] || given(&r, fact) || is_ruled_out(&r, wanted)) continue;
    *next++ = (char *)wanted->name;
    if (fact != JOB_WORKER) *next++ = (char *)values[fact];
    arx_append(added, capacity, " %s%s%s", wanted->name, fact == JOB_WORKER ? "" : " ", values[fact]);
  }
  for (int i = place; i < r.count; i++) *next++ = command[i];
  return whole;
}
