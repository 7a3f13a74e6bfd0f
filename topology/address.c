#include "topology/address.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/error.h"

enum { V4_AT = 12, V4_PREFIX = 8 * V4_AT, BITS = 128 };
static const uint8_t v4_start[V4_AT] = {[10] = 0xff, 0xff};

static void copy_bytes(const struct sockaddr *from, int family, uint8_t bytes[16]) {
  if (family == AF_INET)
    memcpy(bytes + V4_AT, (const char *)from + offsetof(struct sockaddr_in, sin_addr), 4);
  else
    memcpy(bytes, (const char *)from + offsetof(struct sockaddr_in6, sin6_addr), 16);
}

bool arx_address_from(const struct sockaddr *address, const struct sockaddr *mask, arx_address *out) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return false;
  *out = (arx_address){.prefix = BITS};
  if (address->sa_family == AF_INET) memcpy(out->bytes, v4_start, V4_AT);
  copy_bytes(address, address->sa_family, out->bytes);
  if (mask) {
    uint8_t bits[16];
    memset(bits, 0xff, sizeof bits);
    copy_bytes(mask, address->sa_family, bits);
    out->prefix = 0;
    for (size_t i = 0; i < sizeof bits; i++) out->prefix += (uint16_t)__builtin_popcount(bits[i]);
  }
  return true;
}

socklen_t arx_address_to(const arx_address *address, uint16_t port, unsigned ifindex, arx_endpoint *out) {
  memset(out, 0, sizeof *out);
  if (arx_address_family(address) == AF_INET) {
    out->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    memcpy(&out->v4.sin_addr, address->bytes + V4_AT, 4);
    return sizeof out->v4;
  }
  out->v6 =
      (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = ifindex};
  memcpy(&out->v6.sin6_addr, address->bytes, 16);
  return sizeof out->v6;
}

int arx_address_family(const arx_address *address) {
  return memcmp(address->bytes, v4_start, V4_AT) == 0 ? AF_INET : AF_INET6;
}

bool arx_address_is_link_local(const arx_address *address) {
  const uint8_t *bytes = address->bytes;
  if (arx_address_family(address) == AF_INET) return bytes[V4_AT] == 169 && bytes[V4_AT + 1] == 254;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

bool arx_address_equal(const arx_address *a, const arx_address *b) { return !memcmp(a->bytes, b->bytes, 16); }

bool arx_address_same_subnet(const arx_address *a, const arx_address *b) {
  unsigned bits = a->prefix > b->prefix ? a->prefix : b->prefix;
  for (unsigned i = 0; i < bits && i < BITS; i++)
    if ((a->bytes[i / 8] ^ b->bytes[i / 8]) & (0x80 >> i % 8)) return false;
  return arx_address_family(a) == arx_address_family(b);
}

arx_address_text arx_address_show_host(const arx_address *address) {
  arx_address_text shown = {""};
  bool v4 = arx_address_family(address) == AF_INET;
  inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? V4_AT : 0), shown.text, sizeof shown.text);
  return shown;
}

arx_address_text arx_address_show(const arx_address *address) {
  arx_address_text shown = arx_address_show_host(address);
  bool v4 = arx_address_family(address) == AF_INET;
  arx_append(shown.text, sizeof shown.text, "/%d", address->prefix - (v4 ? V4_PREFIX : 0));
  return shown;
}
