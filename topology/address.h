/* IP addresses in the form of a RoCE v2 GID: 16 bytes, with IPv4 as ::ffff:a.b.c.d. */
#ifndef ARX_TOPOLOGY_ADDRESS_H
#define ARX_TOPOLOGY_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_address {
  uint8_t bytes[16];
  uint16_t prefix;    /* the subnet's prefix length, out of 128 bits: an IPv4 /24 has 120 */
  uint16_t gid_index; /* the address's index in the GID table, on an RDMA port */
} arx_address;

typedef union arx_endpoint {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} arx_endpoint;

typedef struct arx_address_text {
  char text[INET6_ADDRSTRLEN + 8];
} arx_address_text;

/* Converts a socket address. False for a family other than IPv4 and IPv6. `mask` may be NULL. */
bool arx_address_from(const struct sockaddr *address, const struct sockaddr *mask, arx_address *out);
socklen_t arx_address_to(const arx_address *address, uint16_t port, unsigned ifindex, arx_endpoint *out);

int arx_address_family(const arx_address *address);
bool arx_address_is_link_local(const arx_address *address);
bool arx_address_equal(const arx_address *a, const arx_address *b);
bool arx_address_same_subnet(const arx_address *a, const arx_address *b);

/* Formats the address with its prefix, as in 10.0.0.1/24. */
arx_address_text arx_address_show(const arx_address *address);

/* Formats the address alone, as in 10.0.0.1. */
arx_address_text arx_address_show_host(const arx_address *address);

#ifdef __cplusplus
}
#endif
#endif
