/* A fabric is its layers, and the little that lies above them. */
#ifndef ARX_TRANSPORT_STATE_H
#define ARX_TRANSPORT_STATE_H

#include "transport/answers.h"
#include "transport/flow/flow.h"
#include "transport/instance.h"

enum { ARX_LETTERS = 256 };

typedef struct arx_inbox {
  uint64_t taken, put;
  arx_control letters[ARX_LETTERS];
} arx_inbox;

struct arx_fabric {
  arx_context context;      /* first, so that a callback finds the fabric from it */
  atomic_uint caller_polls; /* lets the progress thread stand back while a caller polls */
  unsigned turn;
  uint64_t ticked_at;
  arx_forward forward;
  arx_links links;
  arx_wireup wireup;
  arx_flows flows;

  uint64_t scans_begun, scan_taken;
  int holds;
  arx_ballot ballots[ARX_MAX_BALLOTS];
  atomic_bool announced;
  arx_inbox *inbox; /* once it takes letters */
  uint64_t left_at;
  bool lingers, told_of_lingering;
  arx_answers answers;
};

/* These two are called with the lock held. The second drops a letter that finds no room. */
arx_status arx_fabric_staying(const arx_fabric *f, arx_error *error);
void arx_letter_arrived(arx_fabric *f, const arx_control *letter);

#endif
