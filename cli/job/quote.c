#include "cli/job/quote.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

static void quote(FILE *to, const char *word) {
  bool plain = word[0], control = false;
  for (const char *at = word; *at; at++) {
    plain &= isalnum((unsigned char)*at) || strchr("%+,-./:=@_", *at);
    control |= iscntrl((unsigned char)*at) != 0;
  }
  if (plain) {
    fputs(word, to);
    return;
  }
  fputs(control ? "$'" : "'", to);
  for (; *word; word++)
    if (control && (iscntrl((unsigned char)*word) || strchr("'\\", *word)))
      fprintf(to, "\\%03o", *word);
    else if (*word == '\'')
      fputs("'\\''", to);
    else
      fputc(*word, to);
  fputc('\'', to);
}

/* The length of the flag, if its name ends like a secret's; or 0. */
static int secret_flag(const char *word) {
  static const char *const endings[] = {"key", "token", "password", "secret"};
  const size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyz-_");
  if (word[0] != '-' || (word[length] && word[length] != '=')) return 0;
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
    const size_t ending = strlen(endings[i]);
    if (length > ending && !strncmp(word + length - ending, endings[i], ending)) return (int)length;
  }
  return 0;
}

void job_quote(FILE *to, char *const *words) {
  for (bool hidden = false; *words; words++) {
    const int secret = secret_flag(*words);
    fputc(' ', to);
    if (hidden && (*words)[0] != '-') { /* vLLM takes several keys after one flag */
      fputs("...", to);
      continue;
    }
    hidden = secret && !(*words)[secret];
    if (secret && !hidden)
      fprintf(to, "%.*s=...", secret, *words);
    else
      quote(to, *words);
  }
}
