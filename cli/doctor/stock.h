/* How stock NCCL selects devices and interfaces. Unlike arx, it takes values literally:
 * a space or a quote is part of a name. */
#ifndef ARX_CLI_DOCTOR_STOCK_H
#define ARX_CLI_DOCTOR_STOCK_H

#include <net/if.h>

#include "topology/address.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether a list in NCCL's syntax selects this device or interface. `port` is -1 for an interface. */
bool doctor_stock_selects(const char *list, const char *name, int port);

/* The interface and the address on which NCCL's bootstrap listens. False when there is none. */
bool doctor_stock_address(char name[IF_NAMESIZE], arx_endpoint *address);

/* NULL when NCCL's IB transport starts, and otherwise why it does not. */
const char *doctor_stock_why_no_ib(void);

#ifdef __cplusplus
}
#endif
#endif
