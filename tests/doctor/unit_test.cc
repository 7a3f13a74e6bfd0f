// The doctor's reasoning, on made-up facts: shapes, slow lanes and NCCL's choice of transport.
#include <gtest/gtest.h>

#include <memory>
#include <sstream>

extern "C" {
#include "cli/doctor/doctor.h"
}

namespace {

// `lanes` is as in "ab bc": boxes are letters. Every end is a device of its own, except on a switch.
std::string shape(const std::string &boxes, const std::string &lanes, bool switched = false) {
  auto cabling = std::make_unique<arx_cabling>();
  for (char name : boxes) cabling->boxes[cabling->box_count++].name[0] = name;
  std::istringstream words(lanes);
  for (std::string word; words >> word; cabling->lane_count++) {
    for (int side = 0; side < 2; side++) {
      arx_lane_end &end = cabling->lanes[cabling->lane_count].ends[side];
      end.box = static_cast<int>(boxes.find(word[side]));
      end.device[0] = switched ? 's' : static_cast<char>('A' + cabling->lane_count);
    }
  }
  const arx_shape found = arx_shape_of(cabling.get());
  std::string text = std::string(arx_shape_name(found.kind)) + " ";
  for (int rank = 0; rank < cabling->box_count; rank++) text += boxes[found.order[rank]];
  return text + (found.follows_cables ? "" : " relayed");
}

TEST(Shape, IsNamedAndRanksFollowTheCables) {
  EXPECT_EQ(shape("a", ""), "alone a");
  EXPECT_EQ(shape("ba", "ab ab ab ab"), "pair ab");
  EXPECT_EQ(shape("abcd", "ab ad dc"), "chain badc");
  EXPECT_EQ(shape("abc", "ab bc ac"), "ring abc");
  EXPECT_EQ(shape("abc", "ab bc ac", true), "switch abc");
  EXPECT_EQ(shape("abcd", "ab bc cd da bd"), "other abcd");
  EXPECT_EQ(shape("abcd", "da db dc"), "other adbc relayed");
}

TEST(Shape, GivesTheSameOrderOnEveryBox) {
  for (const char *boxes : {"abcd", "dcba", "cadb"}) EXPECT_EQ(shape(boxes, "ac cb bd da"), "ring acbd");
}

arx_lane_figures measured(float latency_us, float out, float back, float both) {
  return {latency_us, {out, back}, both, 1, 1};
}

unsigned slowness(const arx_lane_figures &figures, float min_gbps = 0) {
  auto cabling = std::make_unique<arx_cabling>();
  cabling->lane_count = 3;  // the last is not measured
  cabling->lanes[0].figures = measured(2, 109, 109, 213);
  cabling->lanes[1].figures = figures;
  const doctor_baseline baseline = doctor_baseline_of(cabling.get(), min_gbps);
  return doctor_slowness(&baseline, &figures);
}

TEST(Speed, TellsTheWaysOfBeingSlowApart) {
  EXPECT_EQ(slowness(measured(6, 98, 109, 196)), 0U);
  EXPECT_EQ(slowness(measured(2, 109, 109, 119)), DOCTOR_SLOW_BOTH_WAYS);
  EXPECT_EQ(slowness(measured(2, 109, 55, 160)), DOCTOR_SLOW_ONE_WAY);
  EXPECT_EQ(slowness(measured(2, 55, 109, 160)), DOCTOR_SLOW_ONE_WAY);
  EXPECT_EQ(slowness(measured(40, 109, 109, 213)), DOCTOR_SLOW_LATENCY);
  EXPECT_EQ(slowness(measured(2, 109, 109, 213), 150), DOCTOR_SLOW_ONE_WAY);
  EXPECT_EQ(slowness({}), 0U);
}

TEST(Speed, ADisturbedLaneIsMeasuredAgainAndKeepsItsBest) {
  const doctor_baseline baseline = {109, 2, 0};
  const arx_lane_figures failed = {0, {}, 0, 2, 0}, again = {3, {60, 108}, 210, 2, 2};
  arx_lane_figures figures = measured(2, 109, 50, 100);
  doctor_keep_best(&figures, &failed);
  EXPECT_EQ(figures.latency_us, 2);
  EXPECT_TRUE(doctor_wants_attempt(&baseline, &figures));
  doctor_keep_best(&figures, &again);
  EXPECT_FALSE(doctor_wants_attempt(&baseline, &figures));
  const arx_lane_figures hopeless = {2, {10, 10}, 20, 3, 3};
  EXPECT_FALSE(doctor_wants_attempt(&baseline, &hopeless));
}

// The findings on a pair whose first lane has these figures, and whose second box has ports of this rate.
std::string diagnose(const arx_lane_figures &first, uint32_t far_megabits) {
  auto facts = std::make_unique<doctor_facts>();
  arx_cabling &cabling = facts->cabling;
  cabling.box_count = cabling.lane_count = 2;
  facts->peers[0].info.megabits = 200000;
  facts->peers[1].info.megabits = far_megabits;
  cabling.lanes[0].figures = cabling.lanes[1].figures = first;
  cabling.lanes[1].figures.latency_us = 2;
  cabling.lanes[0].ends[1].box = cabling.lanes[1].ends[1].box = 1;
  json_t *report = doctor_report(facts.get());
  std::string found;
  ARX_EACH(finding, report, "findings") {
    const std::string code = arx_field_text(finding, "code");
    if (code == "slow-latency" || code == "below-port-rate")
      found += arx_fill(finding, "{severity} {code}").text;
  }
  json_decref(report);
  return found;
}

TEST(Speed, IsHeldAgainstTheSlowerPortAndTheQuickestLane) {
  EXPECT_EQ(diagnose(measured(2, 109, 109, 213), 200000), "");
  EXPECT_EQ(diagnose(measured(2, 70, 70, 140), 200000), "note below-port-rate");
  EXPECT_EQ(diagnose(measured(2, 13, 13, 26), 200000), "degraded below-port-rate");
  EXPECT_EQ(diagnose(measured(2, 23, 23, 46), 25000), "");
  EXPECT_EQ(diagnose(measured(40, 109, 109, 213), 200000), "note slow-latency");
}

TEST(Stock, TakesListsLiterally) {
  for (const char *list :
       {"", "roce", "mlx5,rocep1", "=rocep1s0f1", "rocep1s0f1:1", "^roceP", "^=roce", ",roce,"})
    EXPECT_TRUE(doctor_stock_selects(list, "rocep1s0f1", 1)) << list;
  for (const char *list : {"=roce", "^roce", "^", "rocep1s0f1:2", "ROCE", " roce", "\"roce\"", "rocep1s0f10"})
    EXPECT_FALSE(doctor_stock_selects(list, "rocep1s0f1", 1)) << list;
}

// Started as it is, and under `arx run`. `plugins` names those in NCCL_NET_PLUGIN; "-" does not load.
// The other settings keep this machine's devices and interfaces out of it.
std::string predict(const std::string &plugins, const char *net, bool installed = true) {
  auto facts = std::make_unique<doctor_facts>();
  facts->plugins = json_array();
  std::istringstream words(plugins);
  for (std::string word; words >> word;)
    json_array_append_new(facts->plugins, json_pack("{ss}", word == "-" ? "why_not" : "name", word.c_str()));
  facts->own_plugin = json_pack("{ss}", installed ? "name" : "why_not", "arx");
  setenv("NCCL_NET_PLUGIN", "listed", 1);
  setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  unsetenv("NCCL_SOCKET_IFNAME");
  net ? setenv("NCCL_NET", net, 1) : unsetenv("NCCL_NET");
  doctor_predict(facts.get());
  EXPECT_STREQ(getenv("NCCL_NET"), net);
  EXPECT_STREQ(getenv("NCCL_IB_DISABLE"), "1");
  const arx_line both =
      arx_fill(facts->transports, "{current.as_is.transport} {current.under_arx_run.transport}");
  for (json_t *each : {facts->plugins, facts->own_plugin, facts->transports}) json_decref(each);
  return both.text;
}

TEST(Predict, TakesTheFirstTransportThatIsAllowedAndStarts) {
  EXPECT_EQ(predict("- arx", nullptr), "arx-tcp arx-tcp");
  EXPECT_EQ(predict("IBext arx", nullptr), "other-plugin arx-tcp");
  EXPECT_EQ(predict("IBext arx", "ARX"), "arx-tcp arx-tcp");
  EXPECT_EQ(predict("arx", "socket"), "nccl-socket arx-tcp");
  EXPECT_EQ(predict("arx", "IB"), "none arx-tcp");
  EXPECT_EQ(predict("arx", ""), "none arx-tcp");
  EXPECT_EQ(predict("-", "arx"), "none arx-tcp");
  EXPECT_EQ(predict("", nullptr, false), "nccl-socket none");
}

TEST(Predict, ABadSettingMakesNcclFallBackUnlessUnderArxRun) {
  setenv("ARX_PORT", "0", 1);
  EXPECT_EQ(predict("arx", nullptr), "nccl-socket none");
  unsetenv("ARX_PORT");
}

}  // namespace
