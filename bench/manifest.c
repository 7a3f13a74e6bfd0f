/* Writes manifest.json: the hardware, versions and settings that the figures were measured with. */
#include <fnmatch.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "bench/outputs.h"
#include "bench/team.h"

enum { MANIFEST_VERSION = 1, DIGITS = 15 };

/* Reads the CPU's model name. On Arm, /proc/cpuinfo has only a part number. */
static void read_cpu(char *name, size_t capacity) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return;
  for (char line[256]; !name[0] && fgets(line, sizeof line, file);) {
    const char *value = strstr(line, ": ");
    const bool is_part = !strncmp(line, "CPU part", strlen("CPU part"));
    if (value && (is_part || !strncmp(line, "model name", strlen("model name"))))
      snprintf(name, capacity, "%s%.*s", is_part ? "Arm part " : "", (int)strcspn(value + 2, "\n"),
               value + 2);
  }
  fclose(file);
}

void manifest_gather(void) {
  box_report mine = {.cores = (int)sysconf(_SC_NPROCESSORS_ONLN), .gpu = results->gpu};
  struct utsname system;
  snprintf(mine.host, sizeof mine.host, "%.63s", arx_box_name());
  if (!uname(&system))
    snprintf(mine.system, sizeof mine.system, "%.20s %.64s %.20s", system.sysname, system.release,
             system.machine);
  read_cpu(mine.cpu, sizeof mine.cpu);
  team_gather(&supervisors, &mine, results->boxes, sizeof mine);
}

/* The environment variables that bear on the figures; WIRE_* configure the tests' emulated wire. People
 * share results, so secrets and ARX_JOB's value are hidden. */
static json_t *settings(void) {
  json_t *all = json_object();
  char name[256];
  for (char **entry = environ; *entry; entry++) {
    const char *value = strchr(*entry, '=');
    if (value && sscanf(*entry, "%255[^=]", name) == 1 &&
        !fnmatch("@(ARX|NCCL|CUDA|WIRE)_*", name, FNM_EXTMATCH))
      arx_json_set(all, name,
                   arx_json_text(strcmp(name, "ARX_JOB") ? arx_shown_value(name, value + 1) : ARX_NOT_SHOWN));
  }
  return all;
}

static json_t *decimals(double value, double scale) { return json_real(round(value * scale) / scale); }

static json_t *integers(const int *values, int count) {
  json_t *all = json_array();
  for (int i = 0; i < count; i++) json_array_append_new(all, json_integer(values[i]));
  return all;
}

static json_t *box_of(const box_report *box, int rank) {
  return json_pack("{si so so so so si si si si}", "rank", rank, "host", ARX_JSON_CHARS(box->host), "system",
                   ARX_JSON_CHARS(box->system), "cpu", ARX_JSON_CHARS(box->cpu), "gpu",
                   ARX_JSON_CHARS(box->gpu.name), "cores", box->cores, "multiprocessors",
                   box->gpu.multiprocessors, "cuda_driver", box->gpu.driver_version, "cuda_runtime",
                   box->gpu.runtime_version);
}

/* Adds `hops` and `lanes` to `object`. If `predicted` is given, each lane gets its predicted and counted
 * bytes. Otherwise it gets `rdma` and `mtu`. */
static json_t *with_links(json_t *object, const layout *links, const double (*predicted)[MAX_LANES]) {
  json_t *hops = json_array(), *lanes = json_array();
  for (int rank = 0; rank < links->world; rank++) {
    json_array_append_new(hops, integers(links->hops[rank], links->world));
    for (int i = 0; i < links->lanes[rank].count; i++) {
      const arx_lane_report *lane = &links->lanes[rank].at[i];
      json_t *one =
          json_pack("{si si so so}", "rank", rank, "peer_rank", layout_rank(links, lane->peer), "device",
                    ARX_JSON_CHARS(lane->device), "peer_device", ARX_JSON_CHARS(lane->peer_device));
      json_object_update_new(one, predicted
                                      ? json_pack("{sI sI}", "predicted_bytes", llrint(predicted[rank][i]),
                                                  "counted_bytes", (json_int_t)lane->sent_bytes)
                                      : json_pack("{sb si}", "rdma", lane->rdma, "mtu", lane->mtu));
      json_array_append_new(lanes, one);
    }
  }
  json_object_update_new(object, json_pack("{so so}", "hops", hops, "lanes", lanes));
  return object;
}

static json_t *run_of(const run *outcome) {
  static const char *const states[] = {
      [RUN_DONE] = "done", [RUN_FAILED] = "failed", [RUN_SKIPPED] = "skipped"};
  const determinism *bits = &outcome->bits;
  json_t *checked =
      !bits->runs ? NULL
                  : json_pack("{si si si si sI sI}", "runs", bits->runs, "runs_that_differ",
                              bits->runs_that_differ, "batch_sizes", bits->batches, "batch_sizes_that_differ",
                              bits->batches_that_differ, "elements", (json_int_t)bits->elements,
                              "elements_off_rule", (json_int_t)bits->elements_off_rule);
  return json_pack("{ss so so si si sI sI so so*}", "state", states[outcome->state], "message",
                   ARX_JSON_CHARS(outcome->message), "network", ARX_JSON_CHARS(outcome->network),
                   "nccl_version", outcome->nccl_version, "channels", outcome->channels, "pinned_bytes",
                   (json_int_t)outcome->pinned_bytes, "wrong", (json_int_t)outcome->wrong, "seconds",
                   decimals(outcome->seconds, 1e2), "determinism", checked);
}

static json_t *world_of(const world_results *this_world, int world) {
  const ring_trace *trace = &this_world->ring;
  json_t *wire = NULL, *ring = NULL, *runs = json_object();
  if (this_world->links.world)
    wire = with_links(json_pack("{so}", "measured_gbps", decimals(this_world->measured_gbps, 1e3)),
                      &this_world->links, NULL);
  if (trace->bytes)
    ring = with_links(json_pack("{sI si so}", "bytes", (json_int_t)trace->bytes, "steps", 2 * (world - 1),
                                "order", integers(trace->order, world)),
                      &trace->links, trace->predicted);
  for (int backend = 0; backend < BACKEND_COUNT; backend++)
    if (this_world->runs[backend].state != RUN_NONE)
      arx_json_set(runs, backend_names[backend], run_of(&this_world->runs[backend]));
  return json_pack("{si so* so* so}", "ranks", world, "wire", wire, "ring", ring, "backends", runs);
}

json_t *manifest_write(const char *path) {
  json_t *arguments = json_array(), *boxes = json_array(), *worlds = json_array();
  char date[32];
  const time_t now = time(NULL);
  strftime(date, sizeof date, "%FT%TZ", gmtime(&now));
  for (int i = 1; given.command[i]; i++) json_array_append_new(arguments, arx_json_text(given.command[i]));
  for (int rank = 0; rank < supervisors.world; rank++)
    json_array_append_new(boxes, box_of(&results->boxes[rank], rank));
  for (int i = 0; i < plan.worlds.count; i++)
    json_array_append_new(worlds, world_of(&results->worlds[plan.worlds.at[i]], (int)plan.worlds.at[i]));
  json_t *all =
      json_pack("{si ss ss so so so so}", "version", MANIFEST_VERSION, "arx", ARX_VERSION, "date", date,
                "arguments", arguments, "settings", settings(), "boxes", boxes, "worlds", worlds);
  FILE *file = create_file(path);
  if (arx_json_write(json_incref(all), DIGITS, file) && !ferror(file)) die("out of memory");
  finish_file(file, path);
  return all;
}
