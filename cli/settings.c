/* `arx settings`: the table of settings, for a terminal or as docs/settings.md. */
#include "base/settings.h"

#include <stdio.h>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/report/report.h"

static const char help[] =
    "Usage: arx settings [--markdown]\n\n"
    "Lists every environment variable that arx reads, with the value in force. Fails if one is invalid.\n\n";

static const char page_head[] =
    "# Settings\n\n"
    "<!-- Made from base/settings.def by `arx settings --markdown`. -->\n\n"
    "Settings are environment variables, and none is required. `arx settings` shows the values in force.\n"
    "Spaces and quotes around a value are dropped, letter case does not matter in a choice, and an empty "
    "value\n"
    "counts as unset. An invalid value is an error, and an unknown `ARX_` name gets a warning. An invalid "
    "value\n"
    "of one of NCCL's own settings gets only a notice: it counts as the number that it starts with, or else "
    "as unset.\n"
    "[run.md](run.md) lists the variables that `arx run` sets.\n\n";

static arx_line allowed_values(const arx_setting_row *row) {
  if (row->kind == ARX_KIND_NUMBER) return arx_format("%ld to %ld", row->min, row->max);
  if (row->kind != ARX_KIND_CHOICE) return arx_format(row->kind == ARX_KIND_FLAG ? "0 or 1" : "text");
  arx_line line = {""};
  for (const char *at = row->choices; *at; at++) ARX_APPEND(line.text, *at == '|' ? ", " : "%c", *at);
  return line;
}

static void print_page(void) {
  arx_text_table table = arx_table_begin("Name|Values|Default|Meaning");
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    arx_table_cell(&table, "`%s`", row->name);
    arx_table_add_line(&table, allowed_values(row));
    arx_table_cell(&table, "%s", row->default_value);
    arx_table_cell(&table, "%s", row->help);
  }
  fputs(page_head, stdout);
  arx_table_end(&table, ARX_TABLE_MARKDOWN, stdout);
}

static void print_in_force(void) {
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    char value[ARX_SETTING_BYTES];
    bool set = arx_setting_text((arx_setting)id, value);
    ARX_CLEAN(value);
    printf("%s=%s  (%s; %s)\n    %s\n", row->name, value, set ? "set" : "default", allowed_values(row).text,
           row->help);
  }
}

int arx_command_settings(int argc, char **argv) {
  bool markdown = false;
  const arx_option known[] = {
      {"markdown", NULL, "Print the manual's page of settings instead", arx_read_switch, &markdown}, {0}};
  arx_parse_options("settings", argc, argv, help, known, "it lists them all");
  if (markdown) {
    print_page();
    return 0;
  }
  print_in_force();
  fflush(stdout);
  arx_error error;
  return arx_settings_check(&error) ? arx_say(ARX_EXIT_USAGE, "%s", error.text) : 0;
}
