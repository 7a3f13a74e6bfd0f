/* From the source of vLLM 0.36, SGLang 1.0 and PyTorch 2.14. All three parse with Python's argparse. */
#include "cli/job/frameworks.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct flag {
  const char *name, *alias;
  const char *variable;      /* which the framework reads in the flag's place */
  const char *const *unless; /* FLAG or FLAG=VALUE, with which it is an error or has no use */
} flag;

typedef struct framework {
  const char *program, *verb, *module; /* `PROGRAM [VERB]`, or `python -m MODULE` */
  const char *const *switches;         /* if its flags end at a script's name: those that take no value */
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
typedef struct parsed {
  char **words;
  const framework *framework; /* NULL for any other program */
  int first, end, count;
} parsed;

/* argparse takes the start of a long flag for the whole, and the frameworks take _ for -. */
static bool matches(const char *word, const char *name) {
  const size_t length = strcspn(word, "="), whole = strcspn(name, "=");
  if (length > whole || (length < whole && length < strlen("--abc"))) return false;
  for (size_t i = 0; i < length; i++)
    if (word[i] != name[i] && !(i > 1 && word[i] == '_' && name[i] == '-')) return false;
  return true;
}

static bool takes_next_word(const framework *known, const char *word) {
  for (const char *const *name = known->switches; *name; name++)
    if (matches(word, *name)) return false;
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

static parsed parse(char **words) {
  parsed p = {words};
  while (words[p.count]) p.count++;
  for (int at = 0; !p.framework && at < p.count && (!at || is_wrapper(words[0])); at++)
    for (size_t i = 0; i < sizeof frameworks / sizeof *frameworks; i++) {
      const int length = after_name(words + at, &frameworks[i]);
      if (length) p = (parsed){words, &frameworks[i], at + length, .count = p.count};
    }
  for (p.end = p.first; p.framework && p.end < p.count && strcmp(words[p.end], "--") != 0; p.end++) {
    if (!p.framework->switches) continue;
    if (words[p.end][0] != '-') break;
    if (takes_next_word(p.framework, words[p.end]) && p.end + 1 < p.count) p.end++;
  }
  return p;
}

/* If word `at` is the flag `name`, what follows it. */
static const char *value_at(const parsed *p, int at, const char *name) {
  const char *word = p->words[at], *equals = strchr(word, '=');
  if (!name || at < p->first || at >= p->end) return NULL;
  if (strlen(name) == 2 && !strncmp(word, name, 2) && isdigit((unsigned char)word[2])) return word + 2;
  if (!matches(word, name)) return NULL;
  if (equals) return equals + 1;
  return at + 1 < p->end && strncmp(p->words[at + 1], "--", 2) != 0 ? p->words[at + 1] : "";
}

static const char *flag_value_at(const parsed *p, int at, job_flag which) {
  if (!p->framework) return NULL;
  const char *value = value_at(p, at, p->framework->flags[which].name);
  return value ? value : value_at(p, at, p->framework->flags[which].alias);
}

static const char *given(const parsed *p, job_flag which) {
  for (int at = p->end - 1; at >= p->first; at--) { /* the last one counts */
    const char *value = flag_value_at(p, at, which);
    if (value) return value;
  }
  const char *variable = p->framework ? p->framework->flags[which].variable : NULL;
  return variable ? getenv(variable) : NULL;
}

static bool has_conflict(const parsed *p, const flag *wanted) {
  for (const char *const *other = wanted->unless; other && *other; other++)
    for (int at = p->first; at < p->end; at++) {
      const char *value = value_at(p, at, *other), *equals = strchr(*other, '=');
      if (value && (!equals || !strcmp(value, equals + 1))) return true;
    }
  return false;
}

const char *job_flag_given(char **command, job_flag which) {
  const parsed p = parse(command);
  return given(&p, which);
}

bool job_word_is_per_box(char **command, int word) {
  const parsed p = parse(command);
  return flag_value_at(&p, word, JOB_RANK) || flag_value_at(&p, word, JOB_WORKER) ||
         (word && flag_value_at(&p, word - 1, JOB_RANK) == command[word]);
}

bool job_lacks_endpoint(char **command) {
  const parsed p = parse(command);
  const flag endpoint = {.unless = LIST(OWN_RENDEZVOUS, "--rdzv-backend=static")};
  return p.framework && p.framework->switches &&
         has_conflict(&p, &(flag){.unless = LIST("--rdzv-backend")}) && !has_conflict(&p, &endpoint) &&
         !getenv("PET_RDZV_ENDPOINT");
}

bool job_is_doctor(char **command) { return after_name(command, &(framework){"arx", "doctor"}); }

char **job_add_flags(char **command, job_values values, bool is_head, char added[ARX_ERROR_BYTES]) {
  const parsed p = parse(command);
  char **whole = (char **)calloc(p.count + 2 * JOB_FLAGS + 1, sizeof *whole), **next = whole;
  if (!whole) return NULL;
  /* A server wants its model first, and a script takes all that follows it. */
  const int place = p.framework && p.framework->switches ? p.first : p.end;
  for (int i = 0; i < place; i++) *next++ = command[i];
  for (job_flag which = 0; p.framework && which < JOB_FLAGS; which++) {
    const flag *wanted = &p.framework->flags[which];
    if (!wanted->name || (which == JOB_WORKER && is_head) || given(&p, which) || has_conflict(&p, wanted))
      continue;
    *next++ = (char *)wanted->name;
    if (which != JOB_WORKER) *next++ = values[which];
    arx_append(added, ARX_ERROR_BYTES, " %s%s%s", wanted->name, which == JOB_WORKER ? "" : " ",
               values[which]);
  }
  for (int i = place; i < p.count; i++) *next++ = command[i];
  return whole;
}
