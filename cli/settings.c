/* `arx settings`: the table of settings, for a terminal or as the manual's page. */
#include "base/settings.h"

#include <stdio.h>

#include "cli/commands.h"
#include "cli/options.h"

static const char help[] =
    "Usage: arx settings [--markdown]\n\n"
    "Lists every environment variable that arx reads, with the value in force. Fails if one is invalid.\n\n";

static const char page_head[] =
    "# Settings\n\n"
    "<!-- Made from base/settings.def by `arx settings --markdown`. -->\n\n"
    "Settings are environment variables, and none is required. `arx settings` shows the values in force.\n"
    "Spaces and quotes around a value are dropped, letter case does not matter in a choice, and an empty "
    "value\n"
    "counts as unset. An invalid value is an error, and an unknown `ARX_` name gets a warning. In one of\n"
    "NCCL's own settings it gets a notice, and counts as the number that it starts with, or else as unset.\n"
    "[run.md](run.md) lists the variables that `arx run` sets.\n\n"
    "| Name | Values | Default | Meaning |\n|---|---|---|---|\n";

static void print_values(const arx_setting_row *row) {
  switch (row->kind) {
    case ARX_KIND_NUMBER: printf("%ld to %ld", row->least, row->most); break;
    case ARX_KIND_FLAG: fputs("0 or 1", stdout); break;
    case ARX_KIND_TEXT: fputs("text", stdout); break;
    case ARX_KIND_CHOICE:
      for (const char *at = row->choices; *at; at++) *at == '|' ? fputs(", ", stdout) : putchar(*at);
  }
}

static void print_page(void) {
  fputs(page_head, stdout);
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    printf("| `%s` | ", row->name);
    print_values(row);
    printf(" | %s | %s |\n", row->fallback, row->help);
  }
}

static void print_in_force(void) {
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    char value[ARX_SETTING_BYTES];
    bool set = arx_setting_text((arx_setting)id, value);
    printf("%s=%s  (%s; ", row->name, value, set ? "set" : "default");
    print_values(row);
    printf(")\n    %s\n", row->help);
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
