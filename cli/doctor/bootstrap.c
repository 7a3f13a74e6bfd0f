#include "cli/doctor/bootstrap.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/doctor/stock.h"

#define CONNECT_WITHIN (2500 * ARX_MS) /* time for a lost SYN or ARP request to be sent again */
#define OWN_ADDRESS EADDRINUSE

doctor_bootstrap doctor_bootstrap_listen(void) {
  doctor_bootstrap own = {0};
  arx_endpoint place;
  socklen_t bytes = sizeof place;
  if (!doctor_stock_address(own.interface, &place)) return own;
  arx_address_from(&place.any, NULL, &own.address);
  bool v6 = place.any.sa_family == AF_INET6;
  if (v6) own.scope = place.v6.sin6_scope_id;
  int fd = socket(place.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, &place.any, bytes) || listen(fd, SOMAXCONN) || getsockname(fd, &place.any, &bytes)) {
    own.error = (uint16_t)errno;
    if (fd >= 0) close(fd);
  } else {
    own.port = ntohs(v6 ? place.v6.sin6_port : place.v4.sin_port);
  }
  return own;
}

arx_address_text doctor_bootstrap_show(const doctor_bootstrap *bootstrap) {
  arx_address_text shown = {""};
  arx_endpoint place;
  arx_address_to(&bootstrap->address, 0, 0, &place);
  if (place.any.sa_family == AF_INET)
    inet_ntop(AF_INET, &place.v4.sin_addr, shown.text, sizeof shown.text);
  else
    inet_ntop(AF_INET6, &place.v6.sin6_addr, shown.text, sizeof shown.text);
  return shown;
}

void doctor_probe_abandon(doctor_probe *probe) {
  if (probe->begun && !probe->reach.tried && probe->socket >= 0) close(probe->socket);
}

static void conclude(doctor_probe *probe, int error) {
  doctor_probe_abandon(probe);
  probe->reach = (doctor_reach){true, (uint16_t)error};
}

/* As with docker0, which has the same address on every box. */
static bool leads_back(int fd, const arx_address *far) {
  arx_endpoint place;
  arx_address near;
  return !getsockname(fd, &place.any, &(socklen_t){sizeof place}) &&
         arx_address_from(&place.any, NULL, &near) && arx_address_equal(&near, far);
}

static void begin(doctor_probe *probe, const doctor_bootstrap *far) {
  arx_endpoint place;
  socklen_t bytes = arx_address_to(&far->address, far->port, far->scope, &place);
  int fd = socket(place.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  *probe = (doctor_probe){true, fd, arx_now() + CONNECT_WITHIN};
  if (fd < 0 || (connect(fd, &place.any, bytes) && errno != EINPROGRESS))
    conclude(probe, errno);
  else if (leads_back(fd, &far->address))
    conclude(probe, OWN_ADDRESS);
}

void doctor_probe_advance(doctor_probe *probe, const doctor_bootstrap *far) {
  if (!probe->begun) begin(probe, far);
  if (probe->reach.tried) return;
  bool late = arx_now() >= probe->give_up_at;
  int error = ETIMEDOUT;
  if (poll(&(struct pollfd){probe->socket, POLLOUT}, 1, 0) > 0)
    getsockopt(probe->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  else if (!late)
    return;
  conclude(probe, error);
}

const char *doctor_why_unreached(doctor_reach reach) {
  return reach.error == OWN_ADDRESS ? "both boxes have that address" : strerror(reach.error);
}
