/* The command line, and the defaults that depend on it. */
#include "cli/options.h"
#include "base/median.h"
#include "bench/pattern.h"
#include "bench/plan.h"

enum { MAX_COUNT = 1000000 };

struct options given = {.timeout_s = 120};
struct plan plan = {.choice_count = 1,
                    .choices = {{ARX_AUTO, ARX_AUTO, 0}},
                    .average = AVERAGE_MEAN,
                    .iterations = 20,
                    .warm_ups = 5,
                    .checks = 1,
                    .repeats = 7,
                    .topk = 8};

/* Option values that only this file needs. In `algorithms`, `protocols` and `channels`, 0 stands for auto. */
static uint64_t first, last, step;
static int factor;
static list sizes, algorithms, protocols, channels;
static const char *data = "cancelling";
static bool ops_are_named;
static const char *const algorithm_names[] = {"auto", "tree", "ring", "pat", NULL};
static const char *const protocol_names[] = {"auto", "ll", "ll128", "simple", NULL};

/* Parses one item of a list: a name if the option has names, a number if it has a range, else a size. */
static uint64_t parse_item(const arx_option *option, const char *text) {
  uint64_t bytes;
  int value = 0;
  arx_option one = *option;
  one.into = &value;
  if (option->into == &channels && arx_same_name(text, "auto")) return 0;
  if (option->names || option->max) {
    (option->names ? arx_read_name : arx_read_whole)(&one, text);
    return (uint64_t)value;
  }
  if (!arx_parse_size(text, &bytes) || bytes > UINT64_C(1) << 40)
    arx_refuse_value(option, text, "a size such as 4096, 64K or 8M, up to 1024G");
  return bytes;
}

static void read_list(const arx_option *option, const char *text) {
  for (char *rest = strdupa(text); rest;) list_add(option->into, parse_item(option, strsep(&rest, ",")));
}

static void read_names(const arx_option *option, const char *text) {
  if (!arx_same_name(text, "all"))
    read_list(option, text);
  else
    for (uint64_t i = 0; option->names[i]; i++) list_add(option->into, i);
}

static void default_list(list *items, const char *const *names, const char *text) {
  if (!items->count) read_list(&(arx_option){.into = items, .names = names}, text);
}

static void read_size(const arx_option *option, const char *text) {
  const uint64_t bytes = parse_item(option, text);
  if (!bytes && option->into == &step) arx_refuse_value(option, text, "a size above 0");
  *(uint64_t *)option->into = bytes ? bytes : 1; /* a stored 0 would mean "not given" */
}

/* `algorithm` and `protocol` are positions in algorithm_names and protocol_names; `count` is the channel
 * count. */
static void add_choice(uint64_t algorithm, uint64_t protocol, uint64_t count) {
  const arx_choice choice = {(const int[]){ARX_AUTO, ARX_TREE, ARX_RING, ARX_PAT}[algorithm],
                             (int)protocol - 1, (int)count};
  for (int i = 0; i < plan.choice_count; i++)
    if (arx_same_choice(plan.choices[i], choice)) return;
  if (plan.choice_count == MAX_CHOICES)
    die_of_usage("more than %d combinations; list fewer channels", MAX_CHOICES);
  plan.choices[plan.choice_count++] = choice;
  if (choice.channels > plan.max_channels) plan.max_channels = choice.channels;
}

static void read_choices(const arx_option *option, const char *text) {
  const arx_option as_algorithm = {option->name, .names = algorithm_names};
  const arx_option as_protocol = {option->name, .names = protocol_names};
  for (char *rest = strdupa(text); rest;) {
    char *parts = strsep(&rest, ",");
    const uint64_t algorithm = parse_item(&as_algorithm, strsep(&parts, "/"));
    const uint64_t protocol = parts ? parse_item(&as_protocol, strsep(&parts, "/")) : 0;
    add_choice(algorithm, protocol, parts ? parse_item(option, parts) : 0);
  }
}

/* Reads --op: a list of operations, and optionally "=SIZES". `finalize` also adds `copy`, its baseline. */
static void read_ops(const arx_option *option, const char *text) {
  char *own_sizes = strdupa(text), *names = strsep(&own_sizes, "=");
  list ops = {0};
  ops_are_named = true;
  if (!arx_same_name(names, "none"))
    read_names(&(arx_option){option->name, .into = &ops, .names = op_names}, names);
  for (int i = 0; i < ops.count; i++) {
    if (ops.at[i] == OP_FINALIZE) list_add(&plan.ops, OP_COPY);
    list_add(&plan.ops, ops.at[i]);
    if (own_sizes) read_list(&(arx_option){option->name, .into = &plan.sizes[ops.at[i]]}, own_sizes);
  }
}

static void read_backends(const arx_option *option, const char *text) {
  read_names(option, text);
  plan.backends_are_named = !arx_same_name(text, "all");
}

static void read_dtype(const arx_option *option, const char *text) {
  const int position = arx_find_name((const char *[]){"bf16", "fp16", "fp32", NULL}, text);
  plan.dtype = (arx_dtype)(position >= 0 ? (uint64_t)position : parse_item(option, text));
}

static void require_one(const arx_option *option, const char *text) {
  if (strcmp(text, "1") != 0)
    arx_refuse_value(option, text, "1, and --ranks for several ranks on this machine");
}

static void show_version(const arx_option *option, const char *text) {
  (void)option, (void)text;
  exit(puts("arx " ARX_VERSION) < 0);
}

static const char usage[] =
    "Usage: arx bench [OPTION...]\n\n"
    "Times and checks collectives. Start it once on each box (with RANK, WORLD_SIZE and MASTER_ADDR,\n"
    "torchrun --no-python, or mpirun), or give --ranks. A LIST has commas between its items.\n";

#define WHOLE(name, into, min, max, help) \
  { name, "N", help, arx_read_whole, &(into), min, max }
static const arx_option option_table[] = {
    {"", NULL, "As in nccl-tests:"},
    {"b,minbytes", "SIZE", "first size (8K)", read_size, &first},
    {"e,maxbytes", "SIZE", "last size (64M)", read_size, &last},
    {"i,stepbytes", "SIZE", "add this to get the next size", read_size, &step},
    WHOLE("f,stepfactor", factor, 1, MAX_COUNT, "multiply by N to get the next size (2)"),
    WHOLE("n,iters", plan.iterations, 1, MAX_COUNT, "calls in a batch (20)"),
    WHOLE("w,warmup_iters", plan.warm_ups, 0, MAX_COUNT, "calls before the batches (5); at least 2 are made"),
    WHOLE("c,check", plan.checks, 0, MAX_COUNT, "calls on fresh data to check (1); 0 checks nothing"),
    WHOLE("G,cudagraph", plan.graph_launches, 0, 1000, "launch a batch N times, as a CUDA graph"),
    WHOLE("a,average", plan.average, 0, 3, "time over the ranks: 0 rank 0's, 1 mean (default), 2 min, 3 max"),
    {"d,datatype", "TYPE", "bfloat16 (default), half or float", read_dtype, .names = dtype_names},
    {"g,ngpus", "1", NULL, require_one},
    {"t,nthreads", "1", NULL, require_one},
    {"", NULL, "What to measure:"},
    {"op", "LIST | OP=SIZES",
     "all-reduce (default), all-gather, reduce-scatter, broadcast, all-to-all,\n"
     "sendrecv, send, finalize, finalize-reduce-scatter, norm, all or none.\n"
     "May be repeated",
     read_ops},
    {"backends", "LIST",
     "nccl, plugin, arx (these by default), nccl-invariant, tuner, tuner-invariant,\n"
     "table, interposer, or all",
     read_backends, &plan.backends, .names = backend_names},
    {"sizes", "LIST", "the sizes to measure, instead of -b, -e, -i and -f", read_list, &sizes},
    {"data", "KIND | FILE",
     "cancelling (default), normal, noise (incompressible), widened (from bf16),\n"
     "or a .safetensors or .npy file",
     arx_read_text, &data},
    {"launch", "LIST", "eager (default), graph", read_list, &plan.launches, .names = launch_names},
    {"placement", "LIST", "out-of-place, in-place (both for cancelling data, else out-of-place)", read_list,
     &plan.placements, .names = placement_names},
    {"distance", "LIST", "how many ranks away a send goes (1)", read_list, &plan.distances, 1,
     ARX_MAX_RANKS - 1},
    WHOLE("hidden", plan.hidden, 1, MAX_COUNT, "row length of the fused kernels (4096)"),
    WHOLE("topk", plan.topk, 1, ARX_MAX_TOPK, "experts per token (8)"),
    {"fp8", NULL, "FP8 expert rows", arx_read_switch, &plan.fp8},
    WHOLE("repeats", plan.repeats, 1, MAX_REPEATS, "batches, for the median, P95 and CV (7)"),
    WHOLE("batch-ms", plan.batch_ms, 1, MAX_COUNT, "make fewer calls if a batch would take over N ms"),
    {"wire-gbps", "RATE", "a box's send rate in Gb/s, instead of measuring it", arx_read_real,
     &plan.wire_gbps, 1e-6, MAX_COUNT},
    {"no-wire", NULL, "do not probe the links", arx_read_switch, &plan.skips_wire},
    {"", NULL, "Sweeps:"},
    {"sweep", NULL, "all of the following but --prune, with a report in arx-bench-results", arx_read_switch,
     &given.sweeps},
    {"worlds", "LIST", "world sizes to run; a size N uses ranks 0 to N-1", read_list, &plan.worlds, 2,
     ARX_MAX_RANKS},
    {"algorithms", "LIST", "NCCL's ring, tree, pat, auto", read_list, &algorithms, .names = algorithm_names},
    {"protocols", "LIST", "NCCL's simple, ll, ll128, auto", read_list, &protocols, .names = protocol_names},
    {"channels", "LIST", "NCCL's channel counts, or auto", read_list, &channels, 1, ARX_MAX_CHANNELS},
    {"choices", "LIST", "single combinations, such as ring/simple/2", read_choices, &channels, 1,
     ARX_MAX_CHANNELS},
    {"ring", NULL, "NCCL's ring, with the bytes predicted and counted on each lane", arx_read_switch,
     &plan.traces_ring},
    {"determinism", NULL, "whether sums match across runs and batch sizes, and follow arx's sum rule",
     arx_read_switch, &plan.checks_determinism},
    {"prune", NULL, "from 1 MiB on, drop a choice that takes over 1.5 times the best time", arx_read_switch,
     &plan.prunes},
    {"", NULL, "Output, on rank 0:"},
    {"out", "FOLDER", "results.csv, manifest.json and report.html", arx_read_text, &given.out},
    {"csv", "FILE", "only the CSV of results", arx_read_text, &given.csv},
    {"tune", "FILE", "a table for ARX_TUNER_TABLE; sweeps NCCL's choices if none are named", arx_read_text,
     &given.tune},
    {"from", "FILE", "measure nothing; read the results from an earlier run's CSV", arx_read_text,
     &given.from},
    {"q,quiet", NULL, "print only failures", arx_read_switch, &given.quiet},
    {"", NULL, "Starting:"},
    WHOLE("ranks", given.local_ranks, 2, ARX_MAX_RANKS, "start N ranks on this machine"),
    {"master", "HOST", "where rank 0 listens (MASTER_ADDR)", arx_read_text, &given.master},
    WHOLE("port", given.port, 1, 65535, "rank 0's port (MASTER_PORT + 1, or 29501)"),
    WHOLE("timeout", given.timeout_s, 1, MAX_COUNT,
          "seconds to wait for other ranks, or with no progress (120)"),
    {"version", NULL, NULL, show_version},
    {0}};

/* ---- Defaults ---- */

static void step_through_sizes(void) {
  const uint64_t default_first = 8 << 10, default_last = 64 << 20;
  if (!first) first = last && last < default_first ? last : default_first;
  if (!last) last = first > default_last ? first : default_last;
  if (first > last) die_of_usage("-b is larger than -e");
  if (!factor) factor = step ? 1 : 2;
  if (!step) step = 1 << 20;
  for (uint64_t bytes = first; bytes <= last; bytes = factor > 1 ? bytes * (uint64_t)factor : bytes + step)
    list_add(&sizes, bytes);
}

static void resolve_sizes(void) {
  if (!sizes.count) step_through_sizes();
  if (!plan.sizes[OP_COPY].count) plan.sizes[OP_COPY] = plan.sizes[OP_FINALIZE];
  for (list *own = plan.sizes; own < plan.sizes + OP_COUNT; own++) {
    if (!own->count) *own = sizes;
    qsort(own->at, (size_t)own->count, sizeof *own->at, arx_ascending);
  }
}

static void resolve_choices(void) {
  bool has_grid = algorithms.count || protocols.count || channels.count;
  bool sweeps_all = (given.sweeps || given.tune) && (has_grid || plan.choice_count == 1);
  default_list(&algorithms, algorithm_names, sweeps_all ? "ring,tree,pat" : "auto");
  default_list(&protocols, protocol_names, sweeps_all ? "simple,ll,ll128" : "auto");
  default_list(&channels, NULL, sweeps_all ? "1,2,4,8,12" : "0");
  for (int a = 0; a < algorithms.count; a++)
    for (int p = 0; p < protocols.count; p++)
      for (int c = 0; c < channels.count; c++) add_choice(algorithms.at[a], protocols.at[p], channels.at[c]);
}

static _Noreturn void die_of_no_backend(op_id op) {
  char names[128] = "";
  for (int backend = 0; backend < BACKEND_COUNT; backend++)
    if (backend_serves((backend_id)backend, op))
      arx_append(names, sizeof names, "%s%s", names[0] ? " or " : "", backend_names[backend]);
  die_of_usage("%s needs the back end %s", op_names[op == OP_COPY ? OP_FINALIZE : op], names);
}

static void resolve_backends(void) {
  const char *defaults = "nccl,plugin,arx";
  if (given.tune) defaults = "plugin,table";
  if (given.sweeps || plan.checks_determinism)
    defaults = given.tune ? "nccl,plugin,tuner,tuner-invariant,table,arx,interposer"
                          : "nccl,plugin,tuner,tuner-invariant,arx,interposer";
  default_list(&plan.backends, backend_names, defaults);
  bool has_sweep = list_has(&plan.backends, BACKEND_PLUGIN) || list_has(&plan.backends, BACKEND_NCCL);
  if (given.tune && !given.from && !has_sweep) die_of_usage("--tune needs the back end plugin or nccl");
  if (plan.traces_ring && !list_has(&plan.backends, BACKEND_PLUGIN))
    die_of_usage("--ring needs the back end plugin");
  for (int o = 0; o < plan.ops.count; o++) {
    bool served = false;
    for (int b = 0; b < plan.backends.count; b++)
      served |= backend_serves((backend_id)plan.backends.at[b], (op_id)plan.ops.at[o]);
    if (!served) die_of_no_backend((op_id)plan.ops.at[o]);
  }
}

static void resolve_data(void) {
  plan.data = arx_find_name(data_names, data);
  if (plan.data >= 0 && plan.data < DATA_FILE) return;
  plan.data = DATA_FILE;
  tensors_read(data);
  for (size_t i = 0; i < given.file_bytes / 2; i++)
    plan.data_digest += scramble(i << 16 | load_element(ELEMENT_BF16, given.file_values, i));
}

void options_parse(int argc, char **argv) {
  arx_parse_options("bench", argc, argv, usage, option_table, "name operations with --op");
  given.command = argv;
  plan.tunes = given.tune;
  plan.determinism_hidden = plan.hidden ? plan.hidden : 16384;
  if (!plan.hidden) plan.hidden = 4096;
  bool is_only_a_check = (plan.checks_determinism || plan.traces_ring) && !given.sweeps && !given.tune;
  if (!ops_are_named && !is_only_a_check)
    default_list(&plan.ops, op_names, given.tune ? "all-reduce,all-gather,reduce-scatter" : "all-reduce");
  if (plan.traces_ring && !plan.ops.count && !plan.checks_determinism)
    default_list(&plan.backends, backend_names, "plugin");
  resolve_backends();
  resolve_sizes();
  resolve_choices();
  resolve_data();
  default_list(&plan.launches, launch_names, plan.graph_launches ? "graph" : "eager");
  default_list(&plan.placements, placement_names,
               plan.data == DATA_CANCELLING ? "out-of-place,in-place" : "out-of-place");
  default_list(&plan.distances, NULL, "1");
  /* `--launch graph` without -G launches each graph once. */
  if (!plan.graph_launches) plan.graph_launches = 1;
  if (plan.fp8 && plan.hidden % 128) die_of_usage("--fp8 needs a --hidden that is a multiple of 128");
  if ((given.sweeps || given.tune) && !plan.batch_ms) plan.batch_ms = 20;
  if (!given.sweeps) return;
  plan.checks_determinism = true;
  plan.traces_ring = list_has(&plan.backends, BACKEND_PLUGIN);
  if (!given.out) given.out = "arx-bench-results";
}

void options_fit_world(int world) {
  if (!plan.worlds.count)
    for (int ranks = given.sweeps ? 2 : world; ranks <= world; ranks++)
      list_add(&plan.worlds, (uint64_t)ranks);
  for (int i = 0; i < plan.worlds.count; i++)
    if (plan.worlds.at[i] > (uint64_t)world)
      die_of_usage("--worlds has %d, but only %d ranks were started", (int)plan.worlds.at[i], world);
  for (int i = 0; i < plan.distances.count; i++)
    if (plan.distances.at[i] >= (uint64_t)world)
      die_of_usage("--distance has %d, but only %d ranks were started", (int)plan.distances.at[i], world);
}
