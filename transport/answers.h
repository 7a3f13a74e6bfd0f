/* A node's side of `arx status`. Each function is called with the lock held. */
#ifndef ARX_TRANSPORT_ANSWERS_H
#define ARX_TRANSPORT_ANSWERS_H

#include "transport/fabric.h"
#include "transport/flow/flow.h"

enum { ARX_OPEN_QUESTIONS = 16 };

typedef struct arx_answers {
  arx_wireup *wireup;
  arx_witness *witnesses;
  size_t question_count, loss_count;
  arx_question questions[ARX_OPEN_QUESTIONS];
  arx_loss_record losses[ARX_MAX_LOSSES];
  union {
    arx_answer start;
    char bytes[ARX_ANSWER_BYTES];
  } page;
} arx_answers;

/* A question or an answer has come, for this node or another. False if it is malformed. */
bool arx_answers_arrived(arx_answers *a, arx_lane *lane, arx_message_type type, const char *body,
                         size_t bytes);

/* Answers the open questions. Only on the progress thread, whose state the witnesses read. */
void arx_answers_give(arx_answers *a);

void arx_answers_lane_closed(arx_answers *a, const arx_lane *lane);

#endif
