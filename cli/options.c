#include "cli/options.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text/words.h"
#include "cli/commands.h"

enum { MAX_OPTIONS = 64, FIRST_ID = 256, HELP_COLUMN = 28 };

static int short_name(const arx_option *option) {
  return option->name[0] && option->name[1] == ',' ? option->name[0] : 0;
}
static const char *long_name(const arx_option *option) { return option->name + (short_name(option) ? 2 : 0); }

void arx_refuse_value(const arx_option *option, const char *text, const char *format, ...) {
  char wanted[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(wanted, sizeof wanted, format, arguments);
  va_end(arguments);
  exit(arx_say(ARX_EXIT_USAGE, "--%s is \"%s\"; give %s", long_name(option), text, wanted));
}

void arx_read_switch(const arx_option *option, const char *text) {
  (void)text;
  *(bool *)option->into = true;
}

void arx_read_text(const arx_option *option, const char *text) { *(const char **)option->into = text; }

void arx_read_whole(const arx_option *option, const char *text) {
  uint64_t value;
  if (!arx_parse_whole(text, &value) || (double)value < option->min || (double)value > option->max)
    arx_refuse_value(option, text, "a whole number from %.0f to %.0f", option->min, option->max);
  *(int *)option->into = (int)value;
}

void arx_read_name(const arx_option *option, const char *text) {
  if ((*(int *)option->into = arx_find_name(option->names, text)) >= 0) return;
  char names[ARX_ERROR_BYTES] = "";
  for (int i = 0; option->names[i]; i++)
    arx_append(names, sizeof names, "%s %s", i ? "," : "", option->names[i]);
  arx_refuse_value(option, text, "one of%s", names);
}

void arx_read_real(const arx_option *option, const char *text) {
  char *end;
  const double value = strtod(text, &end);
  if (end == text || *end || !(value >= option->min && value <= option->max))
    arx_refuse_value(option, text, "a number from %g to %g", option->min, option->max);
  *(double *)option->into = value;
}

static _Noreturn void show_help(const char *usage, const arx_option *option) {
  fputs(usage, stdout);
  for (; option->name; option++) {
    if (!option->name[0]) printf("\n%s\n", option->help);
    if (!option->name[0] || !option->help) continue;
    int column = short_name(option) ? printf("  -%c, ", short_name(option)) : printf("  ");
    column += printf("--%s %s  ", long_name(option), option->value ? option->value : "");
    printf("%*s", column < HELP_COLUMN ? HELP_COLUMN - column : 0, "");
    for (const char *at = option->help; *at; at++)
      *at == '\n' ? printf("\n%*s", HELP_COLUMN, "") : putchar(*at);
    putchar('\n');
  }
  exit(arx_finish_output(0));
}

int arx_parse_options(const char *command, int argc, char **argv, const char *usage,
                      const arx_option *options, const char *instead) {
  struct option known[MAX_OPTIONS + 1] = {{"help", no_argument, NULL, 'h'}};
  char letters[2 * MAX_OPTIONS + 4] = "+:h";
  for (int i = 0, count = 1; options[i].name && count < MAX_OPTIONS; i++) {
    const arx_option *option = &options[i];
    if (option->name[0])
      known[count++] = (struct option){long_name(option), option->value != NULL, NULL, FIRST_ID + i};
    if (short_name(option))
      arx_append(letters, sizeof letters, "%c%s", short_name(option), option->value ? ":" : "");
  }
  for (int id, at = optind; (id = getopt_long(argc, argv, letters, known, NULL)) != -1; at = optind) {
    /* The message for an unknown option leaves out what follows "=", since that may be a secret meant for
     * the user's own command. */
    const int length = (int)strcspn(argv[at], "=");
    /* getopt_long accepts abbreviations. Refuse them, since a later release's options could make one
     * ambiguous. */
    bool is_full_name = argv[at][1] != '-';
    for (const struct option *one = known; one->name; one++)
      is_full_name |=
          (int)strlen(one->name) == length - 2 && !strncmp(one->name, argv[at] + 2, (size_t)length - 2);
    if (id == '?' || !is_full_name)
      exit(arx_say(ARX_EXIT_USAGE, "`arx %s` does not take \"%.*s%s\"; see `arx %s --help`", command, length,
                   argv[at], argv[at][length] ? "=..." : "", command));
    if (id == 'h') show_help(usage, options);
    if (id == ':') exit(arx_say(ARX_EXIT_USAGE, "%s needs a value; see `arx %s --help`", argv[at], command));
    for (int i = 0; options[i].name; i++)
      if (id == FIRST_ID + i || id == short_name(&options[i])) options[i].read(&options[i], optarg);
  }
  if (instead && optind < argc)
    exit(arx_say(ARX_EXIT_USAGE, "`arx %s` does not take \"%s\"; %s", command, argv[optind], instead));
  return optind;
}
