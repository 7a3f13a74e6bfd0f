/* What the fabric tells the user about the cabling and the settings. */
#ifndef ARX_TRANSPORT_ADVICE_H
#define ARX_TRANSPORT_ADVICE_H

#include "transport/lane.h"

/* A warning that is given once, however often the same words come up. */
void arx_advise_once(arx_fabric *f, const char *format, ...) ARX_PRINTF(2);

void arx_advise_on_time_limits(const arx_config *config);

/* For a lane that has just come up: whatever about it costs speed or contradicts a setting. */
void arx_advise_on_lane(const arx_lane *lane);

/* The line that says that arx is active, and on which lanes. */
void arx_announce(const arx_fabric *f);

/* Appends what is known of why a box cannot be reached, and what to do. */
void arx_explain_no_route(arx_fabric *f, char *text, size_t capacity);

/* For a listener that has waited long. It cannot tell a late peer from one that has no route to it. */
void arx_advise_on_silent_ports(arx_fabric *f);

#endif
