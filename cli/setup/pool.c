#include "cli/setup/pool.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/text/words.h"

/* One in each private block, since a VPN may route the whole of a block. */
static const setup_range defaults[] = {{0x0a4d0000, 16}, {0xac1b0000, 16}, {0xc0a88000, 17}, {0}};

uint32_t setup_subnet(setup_range pool, int slot) {
  const setup_range given[] = {pool, {0}};
  for (const setup_range *range = pool.prefix ? given : defaults; range->prefix; range++) {
    const int slots = 1 << (SETUP_PREFIX - range->prefix);
    if (slot < slots) return range->address + ((uint32_t)slot << (32 - SETUP_PREFIX));
    slot -= slots;
  }
  return 0;
}

bool setup_overlap(setup_range a, setup_range b) {
  const uint32_t shorter = a.prefix < b.prefix ? a.prefix : b.prefix;
  return !((uint64_t)(a.address ^ b.address) >> (32 - shorter));
}

bool setup_parse_pool(const char *text, setup_range *pool) {
  const char *slash = strchr(text, '/');
  char digits[INET_ADDRSTRLEN];
  struct in_addr address;
  uint64_t prefix;
  if (!slash || snprintf(digits, sizeof digits, "%.*s", (int)(slash - text), text) >= (int)sizeof digits ||
      inet_pton(AF_INET, digits, &address) != 1 || !arx_parse_whole(slash + 1, &prefix) ||
      prefix < SETUP_WIDEST_POOL || prefix > SETUP_PREFIX)
    return false;
  *pool = (setup_range){ntohl(address.s_addr), (uint32_t)prefix};
  const uint32_t first = pool->address >> IN_CLASSA_NSHIFT;
  return !(pool->address << prefix) && first && first != IN_LOOPBACKNET && !IN_MULTICAST(pool->address) &&
         !IN_BADCLASS(pool->address);
}

setup_address_text setup_show(uint32_t address) {
  setup_address_text shown;
  inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, shown.text, sizeof shown.text);
  return shown;
}
