#include "bench/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bench/fatal.h"
#include "tuner_plugin/sheet.h"

static const char usage[] =
    "Usage: arx bench [OPTION...]\n"
    "Times and checks collectives. Start it once on each box (with RANK, WORLD_SIZE and MASTER_ADDR,\n"
    "torchrun --no-python, or mpirun), or give --ranks. A LIST has commas between its items.\n"
    "\nAs in nccl-tests:\n"
    "  -b, --minbytes SIZE       first size (8K)\n"
    "  -e, --maxbytes SIZE       last size (64M)\n"
    "  -i, --stepbytes SIZE      step by adding\n"
    "  -f, --stepfactor N        step by multiplying (2)\n"
    "  -n, --iters N             calls in a batch (20)\n"
    "  -w, --warmup_iters N      calls before the batches (5; two are always made)\n"
    "  -c, --check N             calls on fresh data to check (1); 0 checks nothing\n"
    "  -G, --cudagraph N         capture a batch as a CUDA graph, and launch it N times\n"
    "  -a, --average N           whose time: 0 rank 0, 1 the mean (default), 2 the least, 3 the most\n"
    "  -d, --datatype TYPE       bfloat16 (default), half or float\n"
    "\nWhat to measure:\n"
    "  --op LIST | OP=SIZES      all-reduce (default), all-gather, reduce-scatter, sendrecv, send, "
    "finalize,\n"
    "                            finalize-reduce-scatter, norm, all or none. May be repeated\n"
    "  --backends LIST           nccl, plugin, arx (these by default), nccl-invariant, tuner, "
    "tuner-invariant,\n"
    "                            table, interposer, or all\n"
    "  --sizes LIST              in place of -b, -e, -i and -f\n"
    "  --launch LIST             eager (default), graph\n"
    "  --placement LIST          out-of-place, in-place (both)\n"
    "  --distance LIST           how many ranks away sendrecv and send go (1)\n"
    "  --hidden N, --topk N      row length (4096) and experts for a token (8) of the fused kernels\n"
    "  --fp8                     FP8 expert rows\n"
    "  --repeats N               batches, for the median, P95 and CV (7)\n"
    "  --batch-ms N              make fewer calls where a batch would take longer\n"
    "  --wire-gbps RATE          what a box can send, in place of the measured rate\n"
    "  --no-wire                 do not probe the links\n"
    "\nSweeps:\n"
    "  --sweep                   all of the following, with a report in arx-bench-results\n"
    "  --worlds LIST             world sizes, made of the first ranks\n"
    "  --algorithms LIST         NCCL's ring, tree, pat, auto\n"
    "  --protocols LIST          NCCL's simple, ll, ll128, auto\n"
    "  --channels LIST           NCCL's channel counts, or auto\n"
    "  --choices LIST            single combinations, such as ring/simple/2 or tree\n"
    "  --ring                    NCCL's ring order, with the bytes predicted and counted on each lane\n"
    "  --determinism             whether sums repeat, hold across batch sizes and follow the rule\n"
    "  --prune                   from 1 MiB on, drop a combination that takes 1.5 times the best time\n"
    "\nOutput, on rank 0:\n"
    "  --out FOLDER              results.csv, manifest.json and report.html\n"
    "  --csv FILE                the results alone\n"
    "  --tune FILE               a table for ARX_TUNER_TABLE; sweeps NCCL's choices if none are named\n"
    "  --from FILE               measure nothing; take an earlier run's CSV\n"
    "  -q, --quiet               print only failures\n"
    "\nStarting:\n"
    "  --ranks N                 start N ranks on this machine\n"
    "  --master HOST, --port N   where rank 0 listens (MASTER_ADDR; MASTER_PORT + 1, or 29501)\n"
    "  --timeout SECONDS         limit for ranks to meet, and for a back end to make progress (120)\n";

enum {
  OP = 256,
  BACKENDS,
  SIZES,
  LAUNCH,
  PLACEMENT,
  DISTANCE,
  HIDDEN,
  TOPK,
  FP8,
  REPEATS,
  BATCH_MS,
  WIRE_GBPS,
  NO_WIRE,
  SWEEP,
  WORLDS,
  ALGORITHMS,
  PROTOCOLS,
  CHANNELS,
  CHOICES,
  RING,
  DETERMINISM,
  PRUNE,
  OUT,
  CSV,
  TUNE,
  FROM,
  RANKS,
  MASTER,
  PORT,
  TIMEOUT,
  VERSION
};

#define VALUE(name, id) \
  { name, required_argument, NULL, id }
#define SWITCH(name, id) \
  { name, no_argument, NULL, id }
static const struct option known[] = {VALUE("minbytes", 'b'),
                                      VALUE("maxbytes", 'e'),
                                      VALUE("stepbytes", 'i'),
                                      VALUE("stepfactor", 'f'),
                                      VALUE("iters", 'n'),
                                      VALUE("warmup_iters", 'w'),
                                      VALUE("check", 'c'),
                                      VALUE("cudagraph", 'G'),
                                      VALUE("average", 'a'),
                                      VALUE("datatype", 'd'),
                                      VALUE("ngpus", 'g'),
                                      VALUE("nthreads", 't'),
                                      VALUE("op", OP),
                                      VALUE("backends", BACKENDS),
                                      VALUE("sizes", SIZES),
                                      VALUE("launch", LAUNCH),
                                      VALUE("placement", PLACEMENT),
                                      VALUE("distance", DISTANCE),
                                      VALUE("hidden", HIDDEN),
                                      VALUE("topk", TOPK),
                                      SWITCH("fp8", FP8),
                                      VALUE("repeats", REPEATS),
                                      VALUE("batch-ms", BATCH_MS),
                                      VALUE("wire-gbps", WIRE_GBPS),
                                      SWITCH("no-wire", NO_WIRE),
                                      SWITCH("sweep", SWEEP),
                                      VALUE("worlds", WORLDS),
                                      VALUE("algorithms", ALGORITHMS),
                                      VALUE("protocols", PROTOCOLS),
                                      VALUE("channels", CHANNELS),
                                      VALUE("choices", CHOICES),
                                      SWITCH("ring", RING),
                                      SWITCH("determinism", DETERMINISM),
                                      SWITCH("prune", PRUNE),
                                      VALUE("out", OUT),
                                      VALUE("csv", CSV),
                                      VALUE("tune", TUNE),
                                      VALUE("from", FROM),
                                      SWITCH("quiet", 'q'),
                                      VALUE("ranks", RANKS),
                                      VALUE("master", MASTER),
                                      VALUE("port", PORT),
                                      VALUE("timeout", TIMEOUT),
                                      SWITCH("help", 'h'),
                                      SWITCH("version", VERSION),
                                      {0}};

/* What only the parser needs. Algorithms and protocols are held plus one, so that 0 is auto. */
typedef struct draft {
  uint64_t first, last, step;
  int factor;
  list sizes, algorithms, protocols, channels;
  bool ops_are_named;
} draft;

static const char *flag; /* the option being read */

static _Noreturn void refuse(const char *value, const char *wanted) {
  die_of_usage("--%s is \"%s\"; give %s", flag, value, wanted);
}

static int number(const char *text, int least, int most) {
  uint64_t value;
  if (arx_parse_whole(text, &value) && value >= (uint64_t)least && value <= (uint64_t)most) return (int)value;
  die_of_usage("--%s is \"%s\"; give a whole number from %d to %d", flag, text, least, most);
}

static uint64_t size(const char *text) {
  uint64_t bytes;
  if (!arx_parse_size(text, &bytes) || bytes > UINT64_C(1) << 40)
    refuse(text, "a size such as 4096, 64K or 8M, up to 1024G");
  return bytes;
}

static int named(const char *const *names, const char *text) {
  int found = arx_find_name(names, text);
  if (found >= 0) return found;
  char wanted[ARX_ERROR_BYTES] = "one of";
  for (int i = 0; names[i]; i++) arx_append(wanted, sizeof wanted, "%s %s", i ? "," : "", names[i]);
  refuse(text, wanted);
}

static bool is_auto(const char *text) { return arx_same_name(text, "auto"); }

/* ---- Items of lists ---- */

static uint64_t launch_item(const char *text) { return (uint64_t)named(launch_names, text); }
static uint64_t placement_item(const char *text) { return (uint64_t)named(placement_names, text); }
static uint64_t distance_item(const char *text) { return (uint64_t)number(text, 1, ARX_MAX_RANKS - 1); }
static uint64_t world_item(const char *text) { return (uint64_t)number(text, 2, ARX_MAX_RANKS); }
static uint64_t backend_item(const char *text) { return (uint64_t)named(backend_names, text); }
static uint64_t op_item(const char *text) { return (uint64_t)named(op_names, text); }

static uint64_t channels_item(const char *text) {
  return is_auto(text) ? 0 : (uint64_t)number(text, 1, ARX_MAX_CHANNELS);
}

static uint64_t protocol_item(const char *text) {
  return is_auto(text) ? 0 : (uint64_t)named(arx_protocol_names, text) + 1;
}

static uint64_t algorithm_item(const char *text) {
  int found = arx_find_name(arx_algorithm_names, text);
  if (!is_auto(text) && found != ARX_RING && found != ARX_TREE && found != ARX_PAT)
    refuse(text, "ring, tree, pat or auto");
  return is_auto(text) ? 0 : (uint64_t)found + 1;
}

static char *copy_of(const char *text) {
  size_t bytes = strlen(text) + 1;
  return memcpy(allocate(bytes, 1), text, bytes);
}

static void parse_list(const char *text, uint64_t (*item)(const char *), list *items) {
  char *copy = copy_of(text), *rest = copy;
  while (rest) list_add(items, item(strsep(&rest, ",")));
  free(copy);
}

static void default_list(const char *text, uint64_t (*item)(const char *), list *items) {
  if (!items->count) parse_list(text, item, items);
}

static void add_all(list *items, int count) {
  for (int i = 0; i < count; i++) list_add(items, (uint64_t)i);
}

static void add_choice(plan *asked, uint64_t algorithm, uint64_t protocol, uint64_t channels) {
  arx_choice choice = {(int)algorithm - 1, (int)protocol - 1, (int)channels};
  for (int i = 0; i < asked->choice_count; i++)
    if (arx_same_choice(asked->choices[i], choice)) return;
  if (asked->choice_count == MOST_CHOICES)
    die_of_usage("more than %d combinations; list fewer channels", MOST_CHOICES);
  asked->choices[asked->choice_count++] = choice;
}

static void parse_choices(const char *text, plan *asked) {
  char *copy = copy_of(text), *rest = copy;
  while (rest) {
    char *parts = strsep(&rest, ",");
    uint64_t algorithm = algorithm_item(strsep(&parts, "/"));
    uint64_t protocol = parts ? protocol_item(strsep(&parts, "/")) : 0;
    add_choice(asked, algorithm, protocol, parts ? channels_item(parts) : 0);
  }
  free(copy);
}

static void parse_ops(const char *text, plan *asked) {
  char *copy = copy_of(text), *sizes = copy;
  const char *names = strsep(&sizes, "=");
  list ops = {0};
  if (arx_same_name(names, "all"))
    add_all(&ops, OP_COUNT);
  else if (!arx_same_name(names, "none"))
    parse_list(names, op_item, &ops);
  for (int i = 0; i < ops.count; i++) {
    if (ops.at[i] == OP_FINALIZE) list_add(&asked->ops, OP_COPY);
    list_add(&asked->ops, ops.at[i]);
    if (sizes) parse_list(sizes, size, &asked->sizes[ops.at[i]]);
  }
  free(copy);
}

static arx_dtype parse_dtype(const char *text) {
  static const char *const short_names[] = {"bf16", "fp16", "fp32", NULL};
  int found = arx_find_name(short_names, text);
  return (arx_dtype)(found >= 0 ? found : named(dtype_names, text));
}

static double parse_rate(const char *text) {
  char *end;
  double rate = strtod(text, &end);
  if (*end || !(rate > 0 && rate < 1e6)) refuse(text, "a rate in Gb/s, such as 200");
  return rate;
}

static void take(int id, const char *value, options *given, draft *extra) {
  enum { MANY = 1000000 };
  plan *asked = &given->plan;
  switch (id) {
    case 'b': extra->first = size(value) ? size(value) : 1; break;
    case 'e': extra->last = size(value) ? size(value) : 1; break;
    case 'i':
      if (!(extra->step = size(value))) refuse(value, "a size above 0");
      break;
    case 'f': extra->factor = number(value, 1, MANY); break;
    case 'n': asked->iterations = number(value, 1, MANY); break;
    case 'w': asked->warm_ups = number(value, 0, MANY); break;
    case 'c': asked->checks = number(value, 0, MANY); break;
    case 'G': asked->graph_launches = number(value, 0, 1000); break;
    case 'a': asked->average = (average)number(value, AVERAGE_RANK_0, AVERAGE_MOST); break;
    case 'd': asked->dtype = parse_dtype(value); break;
    case 'g':
    case 't':
      if (strcmp(value, "1") != 0) refuse(value, "1, and --ranks for several ranks on this machine");
      break;
    case OP: parse_ops(value, asked), extra->ops_are_named = true; break;
    case BACKENDS:
      if (arx_same_name(value, "all"))
        add_all(&asked->backends, BACKEND_COUNT);
      else
        parse_list(value, backend_item, &asked->backends);
      asked->backends_are_named = !arx_same_name(value, "all");
      break;
    case SIZES: parse_list(value, size, &extra->sizes); break;
    case LAUNCH: parse_list(value, launch_item, &asked->launches); break;
    case PLACEMENT: parse_list(value, placement_item, &asked->placements); break;
    case DISTANCE: parse_list(value, distance_item, &asked->distances); break;
    case HIDDEN: asked->hidden = asked->determinism_hidden = number(value, 1, MANY); break;
    case TOPK: asked->topk = number(value, 1, ARX_MAX_TOPK); break;
    case FP8: asked->fp8 = true; break;
    case REPEATS: asked->repeats = number(value, 1, MOST_REPEATS); break;
    case BATCH_MS: asked->batch_ms = number(value, 1, MANY); break;
    case WIRE_GBPS: asked->wire_gbps = parse_rate(value); break;
    case NO_WIRE: asked->probes_wire = false; break;
    case SWEEP: given->sweeps = true; break;
    case WORLDS: parse_list(value, world_item, &asked->worlds); break;
    case ALGORITHMS: parse_list(value, algorithm_item, &extra->algorithms); break;
    case PROTOCOLS: parse_list(value, protocol_item, &extra->protocols); break;
    case CHANNELS: parse_list(value, channels_item, &extra->channels); break;
    case CHOICES: parse_choices(value, asked); break;
    case RING: asked->studies_ring = true; break;
    case DETERMINISM: asked->checks_determinism = true; break;
    case PRUNE: asked->prunes = true; break;
    case OUT: given->out = value; break;
    case CSV: given->csv = value; break;
    case TUNE: given->tune = value, asked->tunes = true; break;
    case FROM: given->from = value; break;
    case 'q': given->quiet = true; break;
    case RANKS: given->local_ranks = number(value, 2, ARX_MAX_RANKS); break;
    case MASTER: given->master = value; break;
    case PORT: given->port = number(value, 1, 65535); break;
    case TIMEOUT: given->timeout_s = number(value, 1, MANY); break;
    case VERSION: puts("arx " ARX_VERSION), exit(EXIT_SUCCESS);
    default: fputs(usage, stdout), exit(EXIT_SUCCESS);
  }
}

/* ---- Defaults ---- */

static int by_value(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

static void step_through_sizes(draft *extra) {
  const uint64_t usual_first = 8 << 10, usual_last = 64 << 20;
  uint64_t first = extra->first, last = extra->last;
  if (!first) first = last && last < usual_first ? last : usual_first;
  if (!last) last = first > usual_last ? first : usual_last;
  if (first > last) die_of_usage("-b is larger than -e");
  if (!extra->factor) extra->factor = extra->step ? 1 : 2;
  if (!extra->step) extra->step = 1 << 20;
  for (uint64_t bytes = first; bytes <= last;
       bytes = extra->factor > 1 ? bytes * (uint64_t)extra->factor : bytes + extra->step)
    list_add(&extra->sizes, bytes);
}

static void settle_sizes(plan *asked, draft *extra) {
  if (!extra->sizes.count) step_through_sizes(extra);
  if (!asked->sizes[OP_COPY].count) asked->sizes[OP_COPY] = asked->sizes[OP_FINALIZE];
  for (list *sizes = asked->sizes; sizes < asked->sizes + OP_COUNT; sizes++) {
    if (!sizes->count) *sizes = extra->sizes;
    qsort(sizes->at, (size_t)sizes->count, sizeof *sizes->at, by_value);
  }
}

static void settle_choices(const options *given, plan *asked, draft *extra) {
  bool has_grid = extra->algorithms.count || extra->protocols.count || extra->channels.count;
  bool full = (given->sweeps || given->tune) && (has_grid || asked->choice_count == 1);
  default_list(full ? "ring,tree,pat" : "auto", algorithm_item, &extra->algorithms);
  default_list(full ? "simple,ll,ll128" : "auto", protocol_item, &extra->protocols);
  default_list(full ? "1,2,4,8,12" : "auto", channels_item, &extra->channels);
  for (int a = 0; a < extra->algorithms.count; a++)
    for (int p = 0; p < extra->protocols.count; p++)
      for (int c = 0; c < extra->channels.count; c++)
        add_choice(asked, extra->algorithms.at[a], extra->protocols.at[p], extra->channels.at[c]);
}

static void settle_backends(const options *given, plan *asked) {
  const char *usual = "nccl,plugin,arx";
  if (given->tune) usual = "plugin,table";
  if (given->sweeps || asked->checks_determinism)
    usual = given->tune ? "nccl,plugin,tuner,tuner-invariant,table,arx,interposer"
                        : "nccl,plugin,tuner,tuner-invariant,arx,interposer";
  default_list(usual, backend_item, &asked->backends);
  bool has_sweep = list_has(&asked->backends, BACKEND_PLUGIN) || list_has(&asked->backends, BACKEND_NCCL);
  if (given->tune && !given->from && !has_sweep) die_of_usage("--tune needs the back end plugin or nccl");
  if (asked->studies_ring && !list_has(&asked->backends, BACKEND_PLUGIN))
    die_of_usage("--ring needs the back end plugin");
  for (int o = 0; o < asked->ops.count; o++) {
    bool served = false;
    for (int b = 0; b < asked->backends.count; b++)
      served |= backend_serves((backend_id)asked->backends.at[b], (op_id)asked->ops.at[o]);
    if (!served)
      die_of_usage("%s needs the back end %s",
                   op_names[asked->ops.at[o] == OP_COPY ? OP_FINALIZE : asked->ops.at[o]],
                   op_has_peer((op_id)asked->ops.at[o]) ? "nccl, plugin or interposer" : "arx");
  }
}

static void settle(options *given, draft *extra) {
  plan *asked = &given->plan;
  bool is_only_a_check = (asked->checks_determinism || asked->studies_ring) && !given->sweeps && !given->tune;
  if (!extra->ops_are_named && !is_only_a_check)
    parse_list(given->tune ? "all-reduce,all-gather,reduce-scatter" : "all-reduce", op_item, &asked->ops);
  if (asked->studies_ring && !asked->ops.count && !asked->checks_determinism)
    default_list("plugin", backend_item, &asked->backends);
  settle_backends(given, asked);
  settle_sizes(asked, extra);
  settle_choices(given, asked, extra);
  default_list(asked->graph_launches ? "graph" : "eager", launch_item, &asked->launches);
  default_list("out-of-place,in-place", placement_item, &asked->placements);
  default_list("1", distance_item, &asked->distances);
  if (!asked->graph_launches) asked->graph_launches = 1;
  if (asked->fp8 && asked->hidden % 128) die_of_usage("--fp8 needs a --hidden that is a multiple of 128");
  if ((given->sweeps || given->tune) && !asked->batch_ms) asked->batch_ms = 20;
  if (!given->sweeps) return;
  asked->checks_determinism = true;
  asked->studies_ring = list_has(&asked->backends, BACKEND_PLUGIN);
  if (!given->out) given->out = "arx-bench-results";
}

void options_parse(int argc, char **argv, options *given) {
  static draft extra;
  plan *asked = &given->plan;
  given->command = argv;
  given->timeout_s = 120;
  asked->average = AVERAGE_MEAN;
  asked->iterations = 20, asked->warm_ups = 5, asked->checks = 1, asked->repeats = 7;
  asked->hidden = 4096, asked->determinism_hidden = 16384, asked->topk = 8;
  asked->probes_wire = true;
  add_choice(asked, 0, 0, 0);
  for (int id; (id = getopt_long(argc, argv, "+:b:e:i:f:n:w:c:G:a:d:g:t:qh", known, NULL)) != -1;) {
    if (id == ':') die_of_usage("%s needs a value", argv[optind - 1]);
    if (id == '?' && optopt > 0 && optopt < OP) die_of_usage("unknown option -%c (see --help)", optopt);
    if (id == '?') die_of_usage("unknown option %s (see --help)", argv[optind - 1]);
    for (const struct option *row = known; row->name; row++)
      if (row->val == id) flag = row->name;
    take(id, optarg ? optarg : "", given, &extra);
  }
  if (optind < argc) die_of_usage("unexpected \"%s\"; name operations with --op (see --help)", argv[optind]);
  settle(given, &extra);
}

void options_fit_world(options *given, int world) {
  plan *asked = &given->plan;
  if (!asked->worlds.count)
    for (int ranks = given->sweeps ? 2 : world; ranks <= world; ranks++)
      list_add(&asked->worlds, (uint64_t)ranks);
  for (int i = 0; i < asked->worlds.count; i++)
    if (asked->worlds.at[i] > (uint64_t)world)
      die_of_usage("--worlds has %d, but only %d ranks were started", (int)asked->worlds.at[i], world);
  for (int i = 0; i < asked->distances.count; i++)
    if (asked->distances.at[i] >= (uint64_t)world)
      die_of_usage("--distance has %d, but only %d ranks were started", (int)asked->distances.at[i], world);
}
