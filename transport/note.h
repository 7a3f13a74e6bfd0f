/* Notes: the rare messages between a flow's ends, which need no route of the flow's own. */
#ifndef ARX_TRANSPORT_NOTE_H
#define ARX_TRANSPORT_NOTE_H

#include "transport/state.h"

/* Sends a note towards note->to, or drops it if there is no way. */
void arx_note_send(arx_fabric *f, arx_note *note);

/* The same, after addressing it to the flow's other end. */
void arx_note_to_peer(const arx_flow *flow, arx_note *note);

void arx_note_set_reason(arx_note *note, const arx_error *reason);

/* False if the message is malformed. */
bool arx_note_arrived(arx_fabric *f, const void *data, size_t bytes);

/* A letter for this node (survey.c). */
void arx_letter_arrived(arx_fabric *f, const arx_note *note);

#endif
