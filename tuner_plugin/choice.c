#include "tuner_plugin/choice.h"

#include "base/error.h"

const char *const arx_collective_names[] = {"broadcast",      "reduce",     "all-gather",
                                            "reduce-scatter", "all-reduce", NULL};
const char *const arx_algorithm_names[] = {
    "tree", "ring", "collnet-direct", "collnet-chain", "nvls", "nvls-tree", "pat", NULL};
const char *const arx_protocol_names[] = {"ll", "ll128", "simple", NULL};

const char *arx_name_of(const char *const *names, int number) {
  if (number == ARX_AUTO) return "auto";
  for (int i = 0; names[i]; i++)
    if (i == number) return names[i];
  return "unknown";
}

bool arx_algorithm_serves(int algorithm, int collective) {
  if (algorithm == ARX_TREE) return collective == ARX_ALL_REDUCE;
  if (algorithm == ARX_PAT) return collective == ARX_ALL_GATHER || collective == ARX_REDUCE_SCATTER;
  return algorithm == ARX_RING;
}

bool arx_same_choice(arx_choice a, arx_choice b) {
  return a.algorithm == b.algorithm && a.protocol == b.protocol && a.channels == b.channels;
}

const char *arx_choice_text(arx_choice choice, char text[ARX_CHOICE_BYTES]) {
  text[0] = '\0';
  arx_append(text, ARX_CHOICE_BYTES, "%s", arx_name_of(arx_algorithm_names, choice.algorithm));
  if (choice.protocol != ARX_AUTO || choice.channels)
    arx_append(text, ARX_CHOICE_BYTES, "/%s", arx_name_of(arx_protocol_names, choice.protocol));
  if (choice.channels) arx_append(text, ARX_CHOICE_BYTES, "/%d", choice.channels);
  return text;
}
