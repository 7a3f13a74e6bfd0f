#include "topology/ports.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "topology/pairing.h"

namespace {

arx_address Address(const std::string &text, int prefix = 24) {
  bool v4 = text.find(':') == std::string::npos;
  arx_address address = {{}, static_cast<uint16_t>(v4 ? 96 + prefix : 64), 0};
  EXPECT_EQ(inet_pton(AF_INET6, (v4 ? "::ffff:" + text : text).c_str(), address.bytes), 1);
  return address;
}

arx_port Port(const char *device, int root, const std::vector<arx_address> &addresses, bool up = true) {
  arx_port port = {};
  snprintf(port.device, sizeof port.device, "%s", device);
  port.rdma = port.number = 1;
  port.root = root;
  port.up = up;
  for (const arx_address &address : addresses) port.addresses[port.address_count++] = address;
  return port;
}

// The usable devices of a Spark with port 0 down, or the error's text.
std::string Select(const char *devices, const char *prev = "", const char *next = "") {
  arx_ports ports = {
      true,
      "",
      4,
      {Port("rocep1s0f0", 0, {Address("10.0.0.1")}, false), Port("rocep1s0f1", 0, {Address("10.0.1.1")}),
       Port("roceP2p1s0f0", 1, {}, false), Port("roceP2p1s0f1", 1, {Address("10.0.3.1")})}};
  arx_port_settings settings = {};
  snprintf(settings.devices, sizeof settings.devices, "%s", devices);
  snprintf(settings.prev, sizeof settings.prev, "%s", prev);
  snprintf(settings.next, sizeof settings.next, "%s", next);
  arx_error error;
  if (arx_ports_select(&settings, &ports, &error)) return error.text;
  std::string usable;
  for (size_t i = 0; i < ports.count; i++)
    if (arx_port_usable(&ports.ports[i]))
      usable += std::string(usable.empty() ? "" : " ") + ports.ports[i].device;
  return usable;
}

TEST(Selection, FollowsNcclsSyntax) {
  for (const char *both :
       {"", "roce", "=rocep1s0f1,roceP2p1s0f1", "rocep1s0f1:1,roceP2p1s0f1:1", "^mlx5",
        "rocep1s0f1, roceP2p1s0f1,", "= \"rocep1s0f1\" 'roceP2p1s0f1'", "rocep1s0f1:,roceP"})
    EXPECT_EQ(Select(both), "rocep1s0f1 roceP2p1s0f1") << both;
  for (const char *first : {"rocep", "^roceP2p", "rocep1s0f1:1,roceP2p1s0f1:2"})
    EXPECT_EQ(Select(first), "rocep1s0f1") << first;
  EXPECT_EQ(Select("^=rocep1s0f1"), "roceP2p1s0f1");
}

TEST(Selection, AListThatSelectsNothingIsAnErrorThatListsTheDevices) {
  for (std::string none : {"=roce", "mlx5_0", "^roce"})
    EXPECT_EQ(Select(none.c_str()),
              "NCCL_IB_HCA=" + none +
                  " selects no RDMA device; correct it or unset it. Present: rocep1s0f0 (down), "
                  "rocep1s0f1 (10.0.1.1/24), roceP2p1s0f0 (no RoCE v2 address), roceP2p1s0f1 (10.0.3.1/24)");
}

TEST(Selection, RingVariablesReplaceTheDeviceList) {
  EXPECT_EQ(Select("mlx5_0", "rocep1s0f0", "rocep1s0f1"), "rocep1s0f1");
  EXPECT_EQ(Select("", "roceP2p1s0f1", "roceP2p1s0f1"), "roceP2p1s0f1");
  EXPECT_EQ(Select("", "rocep1s0f0", "rocep1s0f1,roce9")
                .rfind("ARX_RING_NEXT_HCAS=rocep1s0f1,roce9 names roce9", 0),
            0U);
}

TEST(Selection, ARingVariableWithTooManyNamesIsAnErrorThatGivesTheLimit) {
  std::string names = "a";
  for (int i = 0; i < 32; i++) names += ",a";
  EXPECT_EQ(Select("", names.c_str()), "ARX_RING_PREV_HCAS has too many names; give at most 32");
}

TEST(Pairing, PrefersARoutableAddressAndThenTriesTheOthers) {
  arx_port a = Port("a", 0, {Address("169.254.3.9", 16), Address("10.77.1.1")});
  arx_port b = Port("b", 0, {Address("169.254.7.7", 16), Address("10.99.0.2"), Address("10.77.1.2")});
  auto remote = [&](unsigned attempt) {
    arx_pairing pairing = arx_pair_ports(&a, &b, AF_INET, attempt);
    return std::string(arx_address_show(&pairing.remote).text);
  };
  EXPECT_EQ(remote(0), "10.77.1.2/24");
  EXPECT_EQ(remote(1), "169.254.7.7/16");
  EXPECT_EQ(remote(2), "10.77.1.2/24");
  EXPECT_EQ(arx_pair_ports(&a, &b, AF_INET6, 0).score, -1);
}

TEST(Pairing, ASubnetCountsForMoreThanARoot) {
  arx_port own = Port("a", 0, {Address("10.0.0.1", 30), Address("fe80::1")});
  auto score = [&](int root, const arx_address &address) {
    arx_port far = Port("b", root, {address});
    return arx_pair_ports(&own, &far, arx_address_family(&address), 0).score;
  };
  EXPECT_EQ(score(0, Address("10.0.0.2", 30)), ARX_BEST_PAIRING);
  EXPECT_LT(score(1, Address("10.0.0.2", 30)), ARX_BEST_PAIRING);
  EXPECT_LT(score(0, Address("fe80::2")), score(1, Address("10.0.0.2", 30)));
  EXPECT_LT(score(0, Address("10.0.0.5", 30)), score(1, Address("fe80::2")));
}

}  // namespace
