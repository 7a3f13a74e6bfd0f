#include <stdio.h>

#include "cli/status/status.h"

static void print_processes(const json_t *report) {
  arx_text_table table = arx_table_begin("box|>pid|program|state|link|>relayed|>reroutes");
  ARX_EACH(process, report, "processes") {
    arx_table_fill(&table, process,
                   "{box}|{pid}|{program}|{state}|{link}|{counters.relayed_bytes:size}|{counters.reroutes}");
  }
  puts("Processes");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

static void add_lane(arx_text_table *table, const json_t *process, const json_t *lane, const char *state) {
  arx_table_fill(table, process, "{box}|{pid}");
  arx_table_fill(table, lane, "{device}|{peer_box}");
  arx_table_cell(table, "%s", state);
  arx_table_fill(table, lane,
                 "{sent_gbps:2}|{received_gbps:2}|{sent_bytes:size}|{received_bytes:size}|{faults}");
}

static void print_lanes(const json_t *report) {
  arx_text_table table =
      arx_table_begin("box|>pid|device|to|state|>Gb/s out|>Gb/s in|>sent|>received|>faults");
  ARX_EACH(process, report, "processes") {
    ARX_EACH(lane, process, "lanes") add_lane(&table, process, lane, "up");
    ARX_EACH(lane, process, "lost_lanes") {
      add_lane(&table, process, lane, arx_field_number(lane, "cable_out") ? "cable out" : "lost");
    }
  }
  puts(arx_table_has_rows(&table) ? "\nLanes" : "\nNo lanes");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

static const char *state_pattern(const json_t *rank) {
  if (!arx_field(rank, "waiting")) return "{state}";
  if (!arx_field(rank, "waiting.for.0")) return "waits in call {waiting.number} ({waiting.seconds:1} s)";
  return "waits for {waiting.for} in call {waiting.number} ({waiting.seconds:1} s)";
}

static void print_communicator(const json_t *communicator) {
  printf("\nCommunicator %.8s: one shot ", arx_field_text(communicator, "id"));
  arx_print(communicator,
            arx_field(communicator, "one_shot_bytes") ? "up to {one_shot_bytes:size}" : "at any size");
  arx_print(communicator, ", chunks up to {chunk_bytes:size}\n");
  arx_text_table table = arx_table_begin(
      ">rank|box|>one-shot|>two-shot|>scatter|>gather|>MoE|>reduce|>bcast|>all-to-all|>NCCL|state");
  double coded = 0, decoded = 0;
  ARX_EACH(rank, communicator, "ranks") {
    arx_table_fill(&table, rank, "{rank}|{box}");
    arx_table_fill(&table, arx_field(rank, "calls"),
                   "{one_shot}|{two_shot}|{reduce_scatter}|{all_gather}|{moe_finalize}|{reduce}|"
                   "{broadcast}|{all_to_all}|{nccl}");
    arx_table_fill(&table, rank, state_pattern(rank));
    coded += arx_field_number(rank, "coded_bytes");
    decoded += arx_field_number(rank, "decoded_bytes");
  }
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
  if (decoded > 0)
    printf("  Compression shrank %.1f MiB to %.3f of that size.\n", decoded / (1 << 20), coded / decoded);
}

void status_print_text(const json_t *report) {
  print_processes(report);
  print_lanes(report);
  ARX_EACH(communicator, report, "communicators") print_communicator(communicator);
  ARX_EACH(process, report, "processes") {
    if (arx_field_number(process, "communicators_left_out") > 0)
      arx_print(process,
                "\nProcess {pid} on {box} has {communicators_left_out} more communicators, not shown.\n");
  }
  arx_print_findings(report);
}
