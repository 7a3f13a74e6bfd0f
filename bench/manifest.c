#include "bench/manifest.h"

#include <inttypes.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "bench/fatal.h"

enum { MANIFEST_VERSION = 1 };

/* Arm has no model name, only a part number. */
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

void manifest_gather(const team *ranks, journal *found) {
  box_report mine = {.cores = (int)sysconf(_SC_NPROCESSORS_ONLN), .gpu = found->gpu};
  struct utsname system;
  snprintf(mine.host, sizeof mine.host, "%.63s", arx_box_name());
  if (!uname(&system))
    snprintf(mine.system, sizeof mine.system, "%.20s %.64s %.20s", system.sysname, system.release,
             system.machine);
  read_cpu(mine.cpu, sizeof mine.cpu);
  team_gather(ranks, &mine, found->boxes, sizeof mine);
  found->box_count = ranks->world;
}

bool manifest_lists(const char *variable) {
  static const char *const prefixes[] = {"ARX_", "NCCL_", "CUDA_", "WIRE_"};
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (!strncmp(variable, prefixes[i], strlen(prefixes[i]))) return strchr(variable, '=');
  return false;
}

static void write_string(FILE *file, const char *text, size_t most) {
  fputc('"', file);
  for (; most && *text; text++, most--) {
    if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
      fprintf(file, "\\u%04x", (unsigned)*text);
    else
      fputc(*text, file);
  }
  fputc('"', file);
}

#define WRITE_FIELD(file, name, array) \
  (fputs(", \"" name "\": ", file), write_string(file, array, sizeof(array)))

static void write_boxes(FILE *file, const journal *found) {
  for (int rank = 0; rank < found->box_count; rank++) {
    const box_report *box = &found->boxes[rank];
    fprintf(file, "%s\n  {\"rank\": %d", rank ? "," : "", rank);
    WRITE_FIELD(file, "host", box->host);
    WRITE_FIELD(file, "system", box->system);
    WRITE_FIELD(file, "cpu", box->cpu);
    WRITE_FIELD(file, "gpu", box->gpu.name);
    fprintf(file, ", \"cores\": %d, \"multiprocessors\": %d, \"cuda_driver\": %d, \"cuda_runtime\": %d}",
            box->cores, box->gpu.multiprocessors, box->gpu.driver_version, box->gpu.runtime_version);
  }
}

/* With `predicted`, as a ring study counted them. */
static void write_links(FILE *file, const layout *links, int world, const double (*predicted)[MOST_LANES]) {
  fputs("\"hops\": [", file);
  for (int from = 0; from < world; from++)
    for (int to = 0; to < world; to++)
      fprintf(file, "%s%d%s",
              to     ? ", "
              : from ? ", ["
                     : "[",
              links->hops[from][to], to == world - 1 ? "]" : "");
  const char *comma = "";
  fputs("], \"lanes\": [", file);
  for (int rank = 0; rank < world; rank++)
    for (int i = 0; i < links->lanes[rank].count; i++, comma = ",") {
      const arx_lane_report *lane = &links->lanes[rank].at[i];
      fprintf(file, "%s\n    {\"rank\": %d, \"peer_rank\": %d", comma, rank,
              layout_rank(links, world, lane->peer));
      WRITE_FIELD(file, "device", lane->device);
      WRITE_FIELD(file, "peer_device", lane->peer_device);
      if (predicted)
        fprintf(file, ", \"predicted_bytes\": %.0f, \"counted_bytes\": %" PRIu64 "}", predicted[rank][i],
                lane->sent_bytes);
      else
        fprintf(file, ", \"rdma\": %s, \"mtu\": %d}", lane->rdma ? "true" : "false", lane->mtu);
    }
  fputc(']', file);
}

static void write_run(FILE *file, const char *name, const run *outcome) {
  static const char *const states[] = {
      [RUN_DONE] = "done", [RUN_FAILED] = "failed", [RUN_SKIPPED] = "skipped"};
  const determinism *bits = &outcome->bits;
  fprintf(file, "\n    \"%s\": {\"state\": \"%s\"", name, states[outcome->state]);
  WRITE_FIELD(file, "message", outcome->message);
  WRITE_FIELD(file, "network", outcome->network);
  fprintf(file,
          ", \"nccl_version\": %d, \"channels\": %d, \"pinned_bytes\": %" PRIu64 ", \"wrong\": %" PRIu64
          ", \"seconds\": %.2f",
          outcome->nccl_version, outcome->channels, outcome->pinned_bytes, outcome->wrong, outcome->seconds);
  if (bits->runs)
    fprintf(file,
            ", \"determinism\": {\"runs\": %d, \"runs_that_differ\": %d, \"batch_sizes\": %d, "
            "\"batch_sizes_that_differ\": %d, "
            "\"elements\": %" PRIu64 ", \"elements_off_rule\": %" PRIu64 "}",
            bits->runs, bits->runs_that_differ, bits->batches, bits->batches_that_differ, bits->elements,
            bits->elements_off_rule);
  fputc('}', file);
}

static void write_world(FILE *file, const world_findings *findings, int world) {
  const ring_study *ring = &findings->ring;
  fprintf(file, "\n  {\"ranks\": %d", world);
  if (findings->links.known) {
    fprintf(file, ",\n   \"wire\": {\"measured_gbps\": %.3f, ", findings->measured_gbps);
    write_links(file, &findings->links, world, NULL);
    fputc('}', file);
  }
  if (ring->bytes) {
    fprintf(file, ",\n   \"ring\": {\"bytes\": %" PRIu64 ", \"steps\": %d, \"order\": [", ring->bytes,
            2 * (world - 1));
    for (int i = 0; i < world; i++) fprintf(file, "%d%s", ring->order[i], i < world - 1 ? ", " : "], ");
    write_links(file, &ring->links, world, ring->predicted);
    fputc('}', file);
  }
  fputs(",\n   \"backends\": {", file);
  for (int backend = 0, written = 0; backend < BACKEND_COUNT; backend++) {
    if (findings->runs[backend].state == RUN_NONE) continue;
    if (written++) fputc(',', file);
    write_run(file, backend_names[backend], &findings->runs[backend]);
  }
  fputs("}}", file);
}

void manifest_write(const journal *found, const options *given, const char *path) {
  FILE *file = create_file(path);
  char date[32];
  struct tm parts;
  const time_t now = time(NULL);
  strftime(date, sizeof date, "%FT%TZ", gmtime_r(&now, &parts));
  fprintf(file, "{\"version\": %d, \"arx\": \"%s\", \"date\": \"%s\",\n \"arguments\": [", MANIFEST_VERSION,
          ARX_VERSION, date);
  for (int i = 1; given->command[i]; i++) {
    if (i > 1) fputs(", ", file);
    write_string(file, given->command[i], SIZE_MAX);
  }
  fputs("],\n \"settings\": {", file);
  for (int i = 0, written = 0; environ[i]; i++) {
    if (!manifest_lists(environ[i])) continue;
    const size_t length = strcspn(environ[i], "=");
    fputs(written++ ? ",\n  " : "\n  ", file);
    write_string(file, environ[i], length);
    fputs(": ", file);
    write_string(file, environ[i] + length + 1, SIZE_MAX);
  }
  fputs("},\n \"boxes\": [", file);
  write_boxes(file, found);
  fputs("],\n \"worlds\": [", file);
  for (int i = 0; i < given->plan.worlds.count; i++) {
    if (i) fputc(',', file);
    write_world(file, &found->worlds[given->plan.worlds.at[i]], (int)given->plan.worlds.at[i]);
  }
  fputs("]}\n", file);
  finish_file(file, path);
}
