// Other jobs, status clients, false handles and damaged messages.
#include <array>

#include "tests/transport/sim/scenario.h"
#include "transport/common/protocol.h"

namespace sim {
namespace {

SCENARIO(Strangers, TwoJobsOnTheSameBoxesNeitherLinkNorRelay) {
  Cable("ring", 4);
  Process &red0 = Start(0), &red1 = Start(1), &red2 = Start(2);
  config.job++;
  Process &blue0 = Start(0), &blue3 = Start(3), &blue2 = Start(2);
  RunFor(1_s);
  Stream &reds = Flow(red0, red2).Start(Mixed(100)), &blues = Flow(blue0, blue2).Start(Mixed(50));
  const long red_bytes = reds.Finish(), blue_bytes = blues.Finish();
  EXPECT_EQ(red1.Count().relayed_bytes, red_bytes);
  EXPECT_EQ(blue3.Count().relayed_bytes, blue_bytes);
  EXPECT_TRUE(Mentions({Flow(red0, blue3).sender.AwaitFailure(ARX_ERROR_USAGE)}, {"ARX_JOB"}));
  EXPECT_EQ(red0.Lanes().size(), 2U);
}

SCENARIO(Strangers, StatusRepliesLeaveRoomOnALaneForTheJob) {
  StartAll("chain", 2);
  auto callbacks = std::make_shared<std::array<arx_status_callback, 40>>();
  kept.push_back(callbacks);
  for (arx_status_callback &callback : *callbacks) {
    callback = {[](arx_status_callback *, uint64_t, void *) {}, 1400};
    at(1).Do([&] { arx_status_callback_add(&callback); });
  }
  for (int root = 0; root < 2; root++) nic(1, 0, root).ns_per_kib = 1_ms;
  arx_host sockets = {};
  AddSockets(&sockets);
  arx_dial dial = {{}, ARX_LANE_SAME_BOX};
  dial.peer.node = at(0).node();
  const int client = at(0).Do([&] { return sockets.dial(&dial); });
  struct {
    arx_envelope envelope;
    arx_datagram_header request;
  } asked = {{sizeof(arx_datagram_header), ARX_MESSAGE_DATAGRAM},
             {ARX_MAGIC, ARX_WIRE_VERSION, config.job, at(1).node(), at(0).node()}};
  iovec part = {&asked, sizeof asked};
  size_t least = SIZE_MAX;
  for (int i = 0; i < 50; i++) {
    RunFor(1_ms);
    at(0).Do([&] { return sockets.send(client, &part, 1); });
    least = std::min(least, inside_look(at(1).fabric).least_room);
  }
  at(0).Do([&] { sockets.close(client); });
  EXPECT_LT(least, 128 * kKiB) << "the answers did not back up";
  EXPECT_GE(least, 60 * kKiB);
}

// A host on the LAN hears no hellos. If it got a reply, it would learn the ids that a JOIN needs.
SCENARIO(Strangers, OnlyAClientThatKnowsTheNodesIdGetsAStatusReply) {
  StartAll("chain", 2);
  arx_host sockets = {};
  AddSockets(&sockets);
  arx_dial dial = {{}, ARX_LANE_SAME_BOX};
  dial.peer.node = at(0).node();
  for (uint64_t via : {uint64_t{0}, at(1).node(), at(0).node()}) {
    const int client = at(0).Do([&] { return sockets.dial(&dial); });
    arx_envelope envelope = {sizeof(arx_datagram_header), ARX_MESSAGE_DATAGRAM};
    arx_datagram_header request = {ARX_MAGIC, ARX_WIRE_VERSION, config.job, 0, via};
    iovec parts[] = {{&envelope, sizeof envelope}, {&request, sizeof request}};
    RunFor(50_ms);
    at(0).Do([&] { return sockets.send(client, parts, 2); });
    RunFor(500_ms);
    char first;
    EXPECT_EQ(at(0).Do([&] { return sockets.receive(client, &first, 1); }), via == at(0).node() ? 1 : 0);
    at(0).Do([&] { sockets.close(client); });
  }
}

// Whatever the handle's layout, its version and its token are among the bytes that this changes.
SCENARIO(Strangers, AHandleOfAnotherVersionOrWithAnotherTokenIsRefused) {
  StartAll("chain", 2);
  for (size_t i = 0; i < ARX_HANDLE_BYTES; i++) {
    streams.emplace_back(&Stream::Listen(at(0), at(1)))->handle[i] ^= 0x40;
    streams.back()->Connect();
  }
  RunFor(config.timeout + 1_s);
  std::vector<std::string> refusals;
  for (Stream *stream : streams) {
    if (stream->sender.error.status)
      refusals.emplace_back(stream->sender.error.text);
    else
      stream->Run(Small(1));  // it must have reached its own listener
  }
  EXPECT_GE(refusals.size(), 24U) << "a version, a process and a token take at least this many bytes";
  EXPECT_TRUE(Mentions(refusals, {"version"}));
}

SCENARIO(Strangers, AHandleServesOneConnection) {
  StartAll("chain", 3);
  StartTraffic({1});
  Stream &replay = Stream::Listen(at(2), at(1));
  memcpy(replay.handle, streams[0]->handle, ARX_HANDLE_BYTES);
  EXPECT_TRUE(Mentions({replay.Connect().sender.AwaitFailure()}, {"used before"}));
  Finish();
}

// Damage may fail flows or corrupt their bytes, but touches nothing outside a posted buffer; the sanitizers
// see more of that. Over TCP it reaches frames, and on both links joins, link-state records, control messages
// and envelopes.
SCENARIO_OF(Scenario, Strangers, DamagedMessagesAreRefused, 24) {
  config.ports.rdma_disabled = Below(2);
  StartAll("ring", 5);
  damage_percent = 5;
  auto refused = [&] {
    return std::any_of(processes.begin(), processes.end(), [](const Process &process) {
      const std::vector<std::string> losses = process.EventTexts(ARX_EVENT_LANE_LOST);
      return Mentions(losses, {"malformed"}) || Mentions(losses, {"its socket failed"});
    });
  };
  for (int round = 0; round < 10 || (round < 100 && !refused()); round++) {
    for (int from = 0; from < 5; from++)
      streams.push_back(&Flow(at(from), at((from + 1 + round % 2) % 5)).Start(Small(50)));
    RunFor(100_ms);
    for (Stream *stream : streams)
      if (!Below(8)) stream->sender.Close();
  }
  EXPECT_TRUE(refused());
  for (const Stream *stream : streams) EXPECT_EQ(stream->receiver.overruns, 0);
}

}  // namespace
}  // namespace sim
