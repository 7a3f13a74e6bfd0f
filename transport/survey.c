#include "transport/survey.h"

#include <stdlib.h>
#include <string.h>

#include "transport/gossip.h"
#include "transport/note.h"
#include "transport/progress.h"

enum { LETTERS = 256 };

typedef struct arx_inbox {
  uint64_t taken, put;
  arx_note letters[LETTERS];
} arx_inbox;

void arx_survey_map(arx_map *map) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  *map = f->map;
  arx_unlock(f);
}

arx_status arx_survey_join(arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  if (arx_fabric_running(NULL, error)) return error->status;
  arx_lock(f);
  if (!f->inbox) f->inbox = calloc(1, sizeof *f->inbox);
  arx_status status = f->inbox ? ARX_OK : arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  arx_gossip_self_changed(f);
  arx_unlock(f);
  return status;
}

void arx_letter_arrived(arx_fabric *f, const arx_note *note) {
  arx_inbox *inbox = f->inbox;
  if (inbox && inbox->put - inbox->taken < LETTERS)
    memcpy(&inbox->letters[inbox->put++ % LETTERS], note, offsetof(arx_note, text) + note->text_bytes);
}

void arx_letter_send(uint64_t to, const void *data, size_t bytes) {
  arx_fabric *f = arx_the_fabric();
  arx_note note = {.to = to, .from = f->self.node, .type = ARX_NOTE_LETTER, .text_bytes = (uint16_t)bytes};
  if (bytes > ARX_LETTER_BYTES) return;
  memcpy(note.text, data, bytes);
  arx_lock(f);
  if (to == f->self.node)
    arx_letter_arrived(f, &note);
  else
    arx_note_send(f, &note);
  arx_unlock(f);
}

bool arx_letter_take(uint64_t *from, char data[ARX_LETTER_BYTES], size_t *bytes) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  arx_inbox *inbox = f->inbox;
  const arx_note *note =
      inbox && inbox->taken < inbox->put ? &inbox->letters[inbox->taken++ % LETTERS] : NULL;
  if (note) {
    *from = note->from;
    *bytes = note->text_bytes;
    memcpy(data, note->text, note->text_bytes);
  }
  arx_unlock(f);
  return note != NULL;
}
