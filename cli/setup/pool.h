/* The /24 subnets that a plan may give out, numbered as slots. Addresses are in host byte order. */
#ifndef ARX_CLI_SETUP_POOL_H
#define ARX_CLI_SETUP_POOL_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { SETUP_SLOTS = 640, SETUP_PREFIX = 24, SETUP_WIDEST_POOL = 16 };

typedef struct setup_range {
  uint32_t address, prefix;
} setup_range;

typedef struct setup_address_text {
  char text[INET_ADDRSTRLEN];
} setup_address_text;

/* The subnet in a slot, or 0 past the last. A `pool` of zeros means the default ranges. */
uint32_t setup_subnet(setup_range pool, int slot);

bool setup_overlap(setup_range a, setup_range b);

/* Such as 10.80.0.0/16. */
bool setup_parse_pool(const char *text, setup_range *pool);

setup_address_text setup_show(uint32_t address);

#endif
