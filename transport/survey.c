#include "transport/survey.h"

#include <stdlib.h>
#include <string.h>

#include "transport/state.h"

void arx_survey_map(arx_map *map) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  *map = f->wireup.map;
  arx_unlock(&f->context);
}

arx_status arx_survey_join(arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  if (arx_fabric_running(error)) return error->status;
  arx_lock(&f->context);
  if (!f->inbox) f->inbox = calloc(1, sizeof *f->inbox);
  arx_status status = f->inbox ? ARX_OK : arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  arx_wireup_self_changed(&f->wireup);
  arx_unlock(&f->context);
  return status;
}

void arx_letter_send(uint64_t to, const void *data, size_t bytes) {
  arx_fabric *f = arx_the_fabric();
  arx_control letter = {
      .to = to, .from = f->context.self.node, .type = ARX_CONTROL_LETTER, .text_bytes = (uint16_t)bytes};
  if (bytes > ARX_LETTER_BYTES) return;
  memcpy(letter.text, data, bytes);
  arx_lock(&f->context);
  if (to == f->context.self.node)
    arx_letter_arrived(f, &letter);
  else
    arx_forward_control(&f->forward, &letter);
  arx_unlock(&f->context);
}

bool arx_letter_take(uint64_t *from, char data[ARX_LETTER_BYTES], size_t *bytes) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  arx_inbox *inbox = f->inbox;
  const arx_control *letter =
      inbox && inbox->taken < inbox->put ? &inbox->letters[inbox->taken++ % ARX_LETTERS] : NULL;
  if (letter) {
    *from = letter->from;
    *bytes = letter->text_bytes;
    memcpy(data, letter->text, letter->text_bytes);
  }
  arx_unlock(&f->context);
  return letter != NULL;
}
