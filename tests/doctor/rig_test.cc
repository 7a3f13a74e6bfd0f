// `arx doctor` as a user runs it, on emulated boxes.
#include "tests/doctor/rig.h"

namespace {

enum { HEALTHY = 0, USAGE = 2, DEGRADED = 3, UNUSABLE = 4 };

// Started as it is, and under `arx run`.
std::string transports(const Report &report, const std::string &configuration) {
  const std::string path = "transports." + configuration;
  return report[path + ".as_is.transport"] + " " + report[path + ".under_arx_run.transport"];
}

TEST_F(Doctor, DescribesAHealthyRing) {
  run("ring 4", R"(
    names=(ash cedar birch fir) && export NCCL_HOSTID=${names[RANK]}
    if ((RANK == 3)); then doctor 3 --boxes 4 --wait 60 --no-measure; else all --no-measure; fi)");
  const Report ash = report("0", HEALTHY), birch = report("2", HEALTHY), fir = report("3", HEALTHY);
  EXPECT_EQ(ash["verdict"], "healthy");
  EXPECT_EQ(ash["gpu"], "1 NVIDIA GB10 12.1 13.2 128849018880");
  EXPECT_EQ(ash["nccl"], "2.30.7 " MOCKS "/nccl/libnccl.so.2");
  EXPECT_SAYS(ash["devices.3"], "roceP2p1s0f1 1 enP2p1s0f1np1 1 true true 200.0 4096 3 10.0.1.1/24");
  EXPECT_EQ(ash["settings.NCCL_SOCKET_IFNAME"], "null environment lan0");
  EXPECT_EQ(ash["settings.ARX_LINGER_S"], "null default 30");
  EXPECT_EQ(ash["shape"] + " " + ash["order_follows_cables"], "ring true");
  EXPECT_EQ(ash["format_version"] + " " + ash["arx_version"] + " " + ash["box"], "1 " ARX_VERSION " ash");
  for (const Report *each : {&ash, &birch})
    EXPECT_EQ((*each)["boxes.0.name"] + (*each)["boxes.1.name"] + (*each)["boxes.2.name"], "ashcedarbirch");
  EXPECT_EQ(ash["boxes.2"], "birch false doctor cedar birch fir birch 4 repeatable, 4 channels false");
  EXPECT_EQ(ash["lanes.0"], "ash rocep1s0f1 0 cedar rocep1s0f0 0 true 4096 null --no-measure ");
  EXPECT_EQ(ash["lanes"], birch["lanes"]);
  EXPECT_EQ(ash["bootstrap.2"], "birch lan0 10.200.0.3 true true null");
  for (const char *part :
       {"1 x NVIDIA GB10", "  memlock  ", "  tuner    repeatable, 4 channels\n", "3: 10.3.0.1/24",
        "NCCL_HOSTID=fir  (environment)", "  +--[ash]\n  |    | rocep1s0f1 to rocep1s0f0\n", "[fir] this box",
        "Rank order: ash cedar birch fir\n", "to cedar: through ash, and through birch, 4 paths",
        "to birch at 10.200.0.3 on lan0: connects\n", "Verdict: healthy\n",
        "  NCCL_IB_HCA=nosuchdevice     nccl-socket    none             lan0\n",
        "  - NCCL_IB_DISABLE=1: arx uses lan0 because"})
    EXPECT_SAYS(fir.out, part);
}

TEST_F(Doctor, TellsLongNamesApart) {
  run("ring 3", R"(
    names=(alpha bravo delta) && export NCCL_HOSTID=inference-cluster-building7-rack12-spark-${names[RANK]}
    if ((RANK == 2)); then doctor 2 --boxes 3 --wait 60 --no-measure; else all --no-measure; fi)");
  for (const std::string name : {"alpha", "bravo", "delta"}) {
    EXPECT_SAYS(report("0", HEALTHY)["boxes"], "inference-cluster-building7-rack12-spark-" + name);
    EXPECT_SAYS(report("2", HEALTHY).out, "inference-cluster-building7-rack12-spark-" + name);
  }
}

TEST_F(Doctor, StockNcclIsUnusableWhereARelayIsNeeded) {
  run("chain 3", "on 0 unset NCCL_NET_PLUGIN; all --no-measure");
  EXPECT_SAYS(report("0", UNUSABLE).findings("plugin-unset"), "share no cable");
}

TEST_F(Doctor, PredictsEachConfiguration) {
  run("switch 1", R"(
    doctor plugin --json --boxes 1 --wait 60
    unset NCCL_NET_PLUGIN && doctor stock --json --boxes 1 --wait 60)");
  const Report plugin = report("plugin", HEALTHY), stock = report("stock", HEALTHY);
  const char *const rows[][3] = {{"defaults", "arx-rdma arx-rdma", "nccl-ib arx-rdma"},
                                 {"ib-disabled", "arx-tcp arx-tcp", "nccl-socket arx-tcp"},
                                 {"net-socket", "nccl-socket arx-rdma", "nccl-socket arx-rdma"},
                                 {"absent-device", "nccl-socket none", "nccl-socket none"},
                                 {"right-interface", "arx-rdma arx-rdma", "nccl-ib arx-rdma"},
                                 {"loopback-interface", "none none", "none none"},
                                 {"absent-interface", "none none", "none none"},
                                 {"unset-interface", "arx-rdma arx-rdma", "nccl-ib arx-rdma"}};
  for (const auto &row : rows) {
    EXPECT_EQ(transports(plugin, row[0]), row[1]) << row[0];
    EXPECT_EQ(transports(stock, row[0]), row[2]) << row[0];
  }
  EXPECT_EQ(stock["transports.right-interface.changes"], "lan0");
  EXPECT_EQ(stock["transports.unset-interface.bootstrap_interface"], "enp1s0f0np0");
  EXPECT_SAYS(stock["transports.net-socket.as_is.why"], "NCCL_NET=Socket");
}

// The lane is so slow that no delay on a busy machine matters beside it.
TEST_F(Doctor, NamesALaneThatIsSlowBothWaysOnEveryBox) {
  run("chain 3", R"(
    on 1 export WIRE_FAULTS=roceP2p1s0f1:duplex_gbps=0.04
    if ((RANK == 2)); then doctor 2 --boxes 3 --wait 60; else all; fi)");
  for (const char *box : {"0", "1"}) {
    const Report got = report(box, DEGRADED);
    EXPECT_EQ(got["shape"], "chain");
    EXPECT_SAYS(got.findings("slow-both-ways"), "the lane box1 roceP2p1s0f1 - box2 roceP2p1s0f0 carries");
    EXPECT_SAYS(got["lanes.3.slow"], "one-way both-ways");
    EXPECT_LT(std::stod(got["lanes.3.figures.both_ways_gbps"]), 0.05);
    for (const std::string figure : {"latency_us", "one_way_gbps.0", "one_way_gbps.1", "both_ways_gbps"})
      for (const char *lane : {"lanes.0.figures.", "lanes.1.figures.", "lanes.2.figures."})
        EXPECT_GT(std::stod(got[lane + figure]), 0) << lane << figure;
  }
  EXPECT_SAYS(report("2", DEGRADED).out, "roceP2p1s0f1 to roceP2p1s0f0  SLOW\n  [box2] this box");
}

TEST_F(Doctor, NamesWhatKeepsNcclOffArx) {
  run("ring 4", R"(
    on 0 export MOCK_NCCL_VERSION=22705
    on 1 export NCCL_NET=IB
    on 1 unset NCCL_SOCKET_IFNAME
    on 2 eval 'echo NCCL_NET_PLUGIN=none >nccl.conf; export NCCL_CONF_FILE=nccl.conf; unset NCCL_NET_PLUGIN'
    on 3 export LD_LIBRARY_PATH="${LD_LIBRARY_PATH%%:*}:$mocks/cuda"
    all --no-measure)");
  const Report first = report("0", UNUSABLE);
  EXPECT_SAYS(first.findings("transport-differs"), "arx-rdma on box0 but nccl-ib on box2");
  EXPECT_SAYS(first.findings("nccl-differs"), "box0 has NCCL 2.27.5 but box1 has 2.30.7");
  EXPECT_SAYS(report("1", UNUSABLE).findings("net-overridden"),
              "unusable net-overridden NCCL_NET=IB (environment)");
  EXPECT_SAYS(report("1").findings("bootstrap-on-cable"), "set NCCL_SOCKET_IFNAME=lan0");
  EXPECT_SAYS(report("2", UNUSABLE).findings("plugin-overridden"), "NCCL_NET_PLUGIN=none (nccl.conf)");
  EXPECT_SAYS(report("3", UNUSABLE).findings("plugin-not-found"), "does not find libnccl-net-arx.so");
}

TEST_F(Doctor, ComparesTheTunersOfAllBoxes) {
  run("switch 7", R"(
    printf '%s\n' version,collective,ranks,max_bytes,algorithm,protocol,channels 1,all-reduce,any,any,ring,ll,8 >t$RANK
    export ARX_TUNER_TABLE=t$RANK
    on 1 sed -i 's/,/;/g; s/$/\r/' t1
    on 2 sed -i s/ring/tree/ t2
    on 3 rm t3
    on 4 unset ARX_TUNER_TABLE
    on 5 export ARX_TUNER_MODE=off
    on 6 export NCCL_TUNER_PLUGIN=/opt/libsite.so ARX_TUNER_TABLE=unread
    all --no-measure)");
  const Report first = report("0", UNUSABLE);
  const std::string differences = first.findings("tuner-differs");
  EXPECT_SAYS(first["boxes.0.tuner"], "repeatable, 4 channels, table ");
  EXPECT_EQ(first["boxes.1.tuner"], first["boxes.0.tuner"]) << "the same rules, saved in another way";
  EXPECT_OMITS(differences, "box1");
  for (const char *part : {"\" on box2", "cannot be read\" on box3", "\"repeatable, 4 channels\" on box4",
                           "but \"off, table ", "libsite.so\" on box6"})
    EXPECT_SAYS(differences, part);
  EXPECT_EQ(first.findings("tuner-table") + report("6").findings("tuner-table"), "");
  EXPECT_SAYS(report("3", UNUSABLE).findings("tuner-table"), "ARX_TUNER_TABLE: cannot open t3");
}

TEST_F(Doctor, NamesTheWrongLineOfATable) {
  run("switch 1", R"(
    printf '%s\n' version,collective,ranks,max_bytes,algorithm,protocol,channels 1,all-reduce,any,any,ring,ll,99 >t
    echo ARX_TUNER_TABLE=t >nccl.conf
    NCCL_CONF_FILE=nccl.conf doctor 0 --json --boxes 1)");
  const std::string finding = report("0", UNUSABLE).findings("tuner-table");
  EXPECT_SAYS(finding, "t, line 2: channels is \"99\"");
  EXPECT_SAYS(finding, "unset ARX_TUNER_TABLE (nccl.conf)");
}

TEST_F(Doctor, DrawsASwitchWithABoxThatOnlyRelays) {
  run("switch 3", R"(
    if ((RANK == 2)); then
      "$arx" relay 2>/dev/null &
      meet && kill $!
    else
      if ((RANK)); then doctor 1 --boxes 3 --wait 60 --no-measure; else all --no-measure; fi
      meet
    fi)");
  const Report first = report("0", HEALTHY);
  EXPECT_EQ(first["shape"], "switch");
  EXPECT_EQ(first["boxes.2"], "box2 false relay box2 2 null false");
  EXPECT_SAYS(report("1", HEALTHY).out, "(switch)\n    +--[box0] on rocep1s0f0, roceP2p1s0f0\n");
}

// Box 0 has said that it is done, and stands still while the last box comes.
TEST_F(Doctor, WaitsForADoctorThatHasNotSeenEveryLane) {
  run("chain 3", R"(
    linked() { until (($(grep -cs 'lane up' "$1") + 0 >= 2)); do sleep 0.02; done 2>/dev/null; }
    ((RANK != 2)) || await test -e stopped
    ARX_LOG=info "$arx" doctor --json --boxes 3 --wait 60 --no-measure >$RANK.json 2>$RANK.log &
    if ((RANK == 0)); then
      linked 0.log && kill -STOP $! && touch stopped
      linked 2.log && ARX_JOB=other doctor lone --boxes 1 # as long as a doctor takes to leave
      kill -CONT $!
    fi
    wait $!
    echo $? >$RANK.status)");
  const Report stalled = report("0", HEALTHY);
  EXPECT_EQ(stalled["shape"], "chain");
  EXPECT_EQ(stalled["lanes"], report("2", HEALTHY)["lanes"]);
}

TEST_F(Doctor, FindsHalfACableAndASmallMtu) {
  run("chain 2", R"(
    on 1 ip link set enP2p1s0f0np0 down
    on 1 ip link set enp1s0f0np0 mtu 1500
    meet && all --no-measure)");
  const Report first = report("0", DEGRADED), second = report("1", DEGRADED);
  EXPECT_EQ(first["shape"], "pair");
  EXPECT_EQ(first["lanes.0.mtu"], "1024");
  EXPECT_SAYS(first.findings("small-mtu"), "1 of 1 lanes");
  EXPECT_SAYS(first.findings("mtu-mismatch"), "enp1s0f0np0 on box1");
  EXPECT_SAYS(first.findings("silent-port"), "roceP2p1s0f1 (10.0.1.1/24) has a cable, but no lane");
  EXPECT_SAYS(second.findings("half-cable"), "roceP2p1s0f0 is down");
}

TEST_F(Doctor, FindsThePulledCableOfARing) {
  run("ring 3", R"(
    on 0 "$ROOT/tests/rig/cable" 0 1 down
    ((RANK == 2)) || until (($(ip -brief link | grep -c NO-CARRIER) == 2)); do sleep 0.05; done
    meet && all --no-measure)");
  const Report first = report("0", DEGRADED);
  EXPECT_EQ(first["shape"], "chain");
  EXPECT_EQ(first["boxes.2"], "box1 false doctor box2 box1 2 repeatable, 4 channels false");
  EXPECT_SAYS(first.findings("cable-out"), "rocep1s0f1 has the address 10.0.0.1/24, but is down");
}

TEST_F(Doctor, SaysWhenThereIsNoLanToFailOverTo) {
  run("switch 2", R"(
    export NCCL_SOCKET_IFNAME=enp1s0f0np0
    on 1 export ARX_LAN_FAILOVER=0
    all --no-measure)");
  EXPECT_SAYS(report("0", HEALTHY).findings("no-lan-failover"), "set NCCL_SOCKET_IFNAME=lan0");
  EXPECT_EQ(report("1", HEALTHY).findings("no-lan-failover"), "");
}

TEST_F(Doctor, MeetsOverTheLanWhenNoCableHasACarrier) {
  run("chain 2", R"(
    on 0 "$ROOT/tests/rig/cable" 0 1 down
    meet && all --no-measure)");
  const Report first = report("0", DEGRADED);
  EXPECT_SAYS(first["lanes"], "box0 lan0 0 box1 lan0 0");
  EXPECT_SAYS(first.findings("tcp"), "no selected RDMA device has a cable");
}

// Like NetworkManager, the test removes the addresses of the ports that have lost their carrier. Only box 0
// has the sysctls of `arx setup` on them.
TEST_F(Doctor, FindsTheDeadCableOfAPlannedRing) {
  run("ring 3", R"(
    on 0 "$ROOT/tests/rig/cable" 0 1 down
    ((RANK == 2)) || until (($(ip -brief link | grep -c NO-CARRIER) == 2)); do sleep 0.05; done
    for name in $(ip -brief link | awk -F'[@ ]' '/NO-CARRIER/ { print $1 }'); do
      ip address flush dev $name
      on 0 eval 'echo 1 >/proc/sys/net/ipv4/conf/$name/arp_ignore; echo 2 >/proc/sys/net/ipv4/conf/$name/arp_announce'
    done
    meet && all --no-measure)");
  EXPECT_SAYS(report("0", DEGRADED).findings("cable-out"),
              "rocep1s0f1 (enp1s0f1np1) had a cable when `arx setup` ran, but is down; in a ring, its cable "
              "leads to box1");
  EXPECT_SAYS(report("1", HEALTHY).findings("cable-out"), "note cable-out");
}

// The second box never joins, so the doctor runs its full time. It runs until it has dialled that box.
TEST_F(Doctor, ShowsBothSubnetsOfACableWhoseEndsDiffer) {
  run_on("lane 0,enp1s0f0np0,10.1.0.1/24 1,enp1s0f0np0,10.2.0.2/24", R"(
    echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
    if ((RANK)); then
      "$arx" relay 2>/dev/null &
      meet && kill $!
    else
      dialled() {
        ARX_LOG=info "$arx" doctor --json --boxes 2 --wait 2 --no-measure >0.json 2>0.log
        echo $? >0.status
        grep -q 'no lane came up' 0.log
      }
      await dialled
      meet
    fi)");
  for (const char *part : {"10.1.0.1/24", "10.2.0.2/24", "different subnets"})
    EXPECT_SAYS(report("0", UNUSABLE).findings("silent-port"), part);
}

TEST_F(Doctor, TellsBoxesWithOneNameApart) {
  run("ring 3", "export NCCL_HOSTID=spark; all --no-measure");
  const Report first = report("0", HEALTHY);
  EXPECT_SAYS(first.findings("same-name"), "3 boxes are named spark");
  EXPECT_SAYS(first["box"], "spark#");
  EXPECT_NE(first["box"], report("1", HEALTHY)["box"]);
  EXPECT_NE(first["lanes.0.ends.0.box"], first["lanes.0.ends.1.box"]);
  EXPECT_EQ(first["lanes"], report("2", HEALTHY)["lanes"]);
}

TEST_F(Doctor, NamesHotPlugOnASparkWithNoCable) {
  run("switch 1", R"(
    ip link delete enp1s0f0np0 && ip link delete enP2p1s0f0np0
    mkdir -p sys/devices/platform/MTKP0001:00 && mount --bind sys /sys
    doctor empty --json --boxes 1
    "$arx" setup --boxes 2 2>setup.err
    mkdir -p sys/class/infiniband/rocep1s0f0 && doctor hidden --json --boxes 1)");
  for (const std::string &said : {report("empty", DEGRADED).findings("tcp"), read("setup.err")}) {
    EXPECT_SAYS(said, "hot-plug");
    EXPECT_OMITS(said, "container");
  }
  EXPECT_SAYS(report("hidden", DEGRADED).findings("tcp"), "a container needs");
}

TEST_F(Doctor, ShowsNoFiguresWithoutAnHca) {
  run("switch 2", R"(
    ip link delete enp1s0f0np0 && ip link delete enP2p1s0f0np0
    if ((RANK)); then doctor 1 --boxes 2 --wait 60; else all; fi)");
  const Report json = report("0", DEGRADED), text = report("1", DEGRADED);
  EXPECT_EQ(json["devices"], "");
  EXPECT_SAYS(json["why_no_rdma"], "no RDMA device is present");
  EXPECT_EQ(json["lanes"], "box0 lan0 0 box1 lan0 0 false null null not RDMA ");
  EXPECT_EQ(transports(json, "current"), "arx-tcp arx-tcp");
  EXPECT_SAYS(json.findings("tcp"), "no RDMA device is present");
  EXPECT_SAYS(text.out, "RDMA figures cannot be measured");
  EXPECT_OMITS(text.out, "Gb/s");
}

TEST_F(Doctor, ReportsWhatItCanOnALoneBox) {
  run("switch 1", R"(
    MOCK_DRIVER_FAULT=hang doctor hung --json --wait 0 &
    hung=$!
    export ARX_JOB=other
    lone() { doctor "$1" --json --boxes 1 --wait 60; }
    doctor bare --json --wait 0
    MOCK_DRIVER_FAULT=absent ARX_NCCL_LIBRARY=/no/nccl lone empty
    NCCL_SOCKET_IFNAME=lo doctor loopback --json --wait 0 --boxes=2
    NCCL_IB_HCA=mlx5_0 lone device
    WIRE_FAULTS=refuse_registration=1 lone pinning
    NCCL_IB_HCA=roce,mlx5_9 lone extra
    NCCL_NET=IB launcher=yes lone launched
    NCCL_TOPO_FILE=$'"\\\n\xff\xc3\xa9' ARX_TIMEOUT=5 NCCL_IB_QPS_PER_CONNECTION=4 NCCL_IB_RETRY_CNT=13 \
      NCCL_IB_ADDR_RANGE=192.0.2.0/24 lone odd
    ARX_LOG='a; b' lone semicolon
    printf 'CmaTotal: 0 kB\nCmaFree: 4096 kB\n' >meminfo && mount --bind meminfo /proc/meminfo && lone handover
    wait $hung)");
  const Report bare = report("bare", DEGRADED), empty = report("empty", DEGRADED),
               loopback = report("loopback", UNUSABLE);
  EXPECT_EQ(bare["shape"] + " " + empty["gpu"] + " " + empty["nccl"], "alone null null");
  EXPECT_SAYS(bare.findings("alone"), "no other box answers");
  EXPECT_SAYS(empty.findings("no-gpu"), "CUDA error 100");
  EXPECT_SAYS(empty.findings("no-nccl"), "degraded no-nccl NCCL was not found: /no/nccl");
  EXPECT_SAYS(report("hung", DEGRADED).findings("no-gpu"), "the driver did not answer");
  EXPECT_SAYS(loopback.findings("bootstrap"), "set NCCL_SOCKET_IFNAME=lan0");
  EXPECT_SAYS(loopback.findings("boxes-missing"), "only 1 of 2 boxes");
  EXPECT_SAYS(report("device", UNUSABLE).findings("cannot-start"), "Present: rocep1s0f0");
  EXPECT_SAYS(report("pinning", UNUSABLE).findings("cannot-pin"), "cannot register");
  EXPECT_SAYS(report("extra", DEGRADED).findings("fabric-warning"),
              "names mlx5_9, which is not an RDMA device");
  EXPECT_SAYS(report("handover", DEGRADED).findings("kexec-handover"), "boot with kho=off");
  const Report semicolon = report("semicolon", UNUSABLE);
  EXPECT_SAYS(semicolon["findings.0.problem"], "ARX_LOG is \"a; b\"; set it to one of");
  EXPECT_SAYS(semicolon["findings.0.fix"], "correct that setting");
  EXPECT_EQ(report("launched").status, HEALTHY);
  const Report odd = report("odd", HEALTHY);
  EXPECT_EQ(odd["settings.NCCL_TOPO_FILE.value"], "\"\\\\n\ufffd\u00e9");
  EXPECT_SAYS(odd.findings("unknown-setting"), "did you mean ARX_TIMEOUT_S?");
  for (const char *words : {"NCCL_IB_QPS_PER_CONNECTION=4 has no effect", "which arx reads as 7",
                            "no address that fits NCCL_IB_ADDR_RANGE"})
    EXPECT_SAYS(odd.findings("nccl-setting"), words);
}

TEST_F(Doctor, ShowsNoValueThatCouldBeASecret) {
  run("switch 1", R"(
    echo NCCL_LICENCE=hunter2-in-a-file >nccl.conf
    export NCCL_CONF_FILE=nccl.conf NCCL_OTEL_HEADERS='Bearer hunter2' ARX_API_KEY=hunter2 HF_TOKEN=hunter2
    export NCCL_PIN=1234567890123456 NCCL_BUFFSIZE=4194304 NCCL_ALGO=Ring
    doctor json --json --boxes 1 && doctor text --boxes 1)");
  const Report json = report("json", HEALTHY), text = report("text", HEALTHY);
  for (const char *secret : {"hunter2", "1234567890123456"}) EXPECT_OMITS(json.out + text.out, secret);
  EXPECT_EQ(json["settings.NCCL_LICENCE"], "nccl.conf file (not shown)");
  EXPECT_EQ(json["settings.NCCL_BUFFSIZE.value"] + " " + json["settings.NCCL_ALGO.value"], "4194304 Ring");
  EXPECT_SAYS(text.out, "  NCCL_OTEL_HEADERS=(not shown)  (environment)\n");
}

TEST_F(Doctor, ChecksAnInstallationFromPip) {
  run("switch 1", R"(
    mkdir -p arx/{bin,lib} nvidia/nccl/lib && cp "$arx" arx/bin && cp "$ARX_NCCL_LIBRARY" nvidia/nccl/lib
    unset ARX_NCCL_LIBRARY && ulimit -l 64
    MOCK_NCCL_VERSION=22105 arx=arx/bin/arx NCCL_NET_PLUGIN=$mocks/other/libnccl-net-other.so doctor 0 --json --boxes 1 --wait 60)");
  const Report got = report("0", UNUSABLE);
  EXPECT_SAYS(got["nccl.path"], "/nvidia/nccl/lib/libnccl.so.2");
  EXPECT_SAYS(got.findings("old-nccl"), "NCCL 2.21.5 is older");
  EXPECT_SAYS(got.findings("plugin-not-installed"), "libnccl-net-arx.so");
  EXPECT_EQ(got["memlock_bytes"], "65536");
  EXPECT_SAYS(got.findings("memlock"), "note memlock");
  EXPECT_EQ(got["plugins.0.name"] + " " + transports(got, "current"), "Other other-plugin none");
}

TEST_F(Doctor, NotesSettingsThatArxDoesWithout) {
  run("ring 4", R"(
    on 0 export NCCL_IB_GID_INDEX=0 ARX_RING_PREV_HCAS=rocep1s0f1,roceP2p1s0f1 ARX_RING_NEXT_HCAS=rocep1s0f0,roceP2p1s0f0
    on 1 export ARX_RING_PREV_HCAS=rocep1s0f0,roceP2p1s0f0 ARX_RING_NEXT_HCAS=rocep1s0f1,roceP2p1s0f1
    if ((RANK == 1)); then all; else all --no-measure; fi)");
  const Report first = report("0", HEALTHY);
  EXPECT_SAYS(first.findings("gid-index"), "NCCL_IB_GID_INDEX=0 is overridden");
  EXPECT_SAYS(first.findings("sides"), "is in ARX_RING_PREV_HCAS");
  EXPECT_SAYS(report("1", HEALTHY).findings("not-measured"), "8 of 8 lanes");
}

// A busy machine can only make these lanes slower.
TEST_F(Doctor, HoldsLanesThatAreAllSlowAgainstTheRateAskedAndThePorts) {
  run("chain 2", "export WIRE_GBPS=2; if ((RANK)); then all; else all --min-gbps 50; fi");
  const Report asked = report("0", DEGRADED), plain = report("1", DEGRADED);
  EXPECT_SAYS(asked.findings("slow-one-way"), "(--min-gbps is 50)");
  EXPECT_SAYS(asked.findings("below-port-rate"), "note below-port-rate");
  EXPECT_SAYS(plain.findings("below-port-rate"), "degraded below-port-rate the fastest lane carries ");
  EXPECT_SAYS(plain.findings("below-port-rate"), " Gb/s, and the ports report 200");
}

// The lane is too slow for its test to end before the cable is pulled.
TEST_F(Doctor, NamesALaneThatIsLostDuringItsTest) {
  run_on("lane 0,enp1s0f0np0,10.77.1.1/24 1,enp1s0f0np0,10.77.1.2/24", R"(
    ARX_LOG=info WIRE_FAULTS=rocep1s0f0:gbps=0.0005 all &
    await grep -qs 'testing the lane' 0.err 1.err
    on 0 "$ROOT/tests/rig/cable" 0 0 down
    wait)");
  const Report first = report("0"), second = report("1");
  EXPECT_SAYS(first.findings("lane-failed") + second.findings("lane-failed"),
              "the test of the lane box0 rocep1s0f0 - box1 rocep1s0f0 failed: ");
  EXPECT_SAYS(first.findings("lane-lost"), "lost the lane from rocep1s0f0 to rocep1s0f0 on box1");
  EXPECT_EQ(first.status, DEGRADED);
}

// A hello begins alike in every version: the magic, the version, the job, the node, the box and its name.
TEST_F(Doctor, NamesANeighbourWithAnotherArx) {
  run("chain 2", R"(
    on 1 python3 -c 'if True:
      from socket import *
      s = socket(AF_INET, SOCK_DGRAM)
      s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"enp1s0f0np0")
      s.setsockopt(SOL_SOCKET, SO_BROADCAST, 1)
      s.bind(("", 27913))
      hello = bytearray(s.recv(4096))
      hello[4], hello[16], hello[32:38] = 99, hello[16] ^ 2, b"older\0"
      s.sendto(hello, ("255.255.255.255", 27913))'
    all --no-measure)");
  EXPECT_SAYS(report("0", UNUSABLE).findings("arx-differs"), "older runs an arx with wire version 99");
}

const std::string on_arm = "export LD_PRELOAD=$mocks/other/libmachine.so MOCK_MACHINE=aarch64\n";

TEST_F(Doctor, NamesAnNcclThatCanDeadlockOnArm) {
  run("switch 5", on_arm + R"(
    versions=(22809 22902 22903 23007 22809)
    on 4 export MOCK_MACHINE=x86_64
    ARX_JOB=$RANK MOCK_NCCL_VERSION=${versions[RANK]} doctor $RANK --json --boxes 1 --wait 60)");
  EXPECT_SAYS(report("0", DEGRADED).findings("nccl-deadlock"), "NCCL 2.28.9 can deadlock on Arm");
  EXPECT_SAYS(report("1", DEGRADED).findings("nccl-deadlock"), "hangs with no error install NCCL 2.29.3 or");
  for (const char *box : {"2", "3", "4"}) EXPECT_OMITS(report(box, HEALTHY)["findings"], "deadlock");
}

TEST_F(Doctor, AJobWarnsOnceOfAnNcclThatCanDeadlockOnArm) {
  run("switch 1", on_arm + R"sh(
    unset ARX_NCCL_LIBRARY
    export MOCK_NCCL_VERSION=22902 NCCL_NET_PLUGIN=$BUILD/lib/libnccl-net-arx.so
    job() { "${@:3}" $mocks/mock_host import $mocks/framework/lib$2.so call call >/dev/null 2>$1.log & }
    job interposer framework "$arx" run --
    export MOCK_LOADS_NET_PLUGIN=1
    job both framework "$arx" run --
    job plugin framework
    job static static "$arx" run --plugins-only --
    MOCK_NCCL_VERSION=22903 job mended framework "$arx" run --
    MOCK_MACHINE=x86_64 job x86 framework
    wait
    for log in *.log; do
      echo "${log%.log} $(grep -c 'warning: NCCL .* can deadlock on Arm.*; install NCCL 2.29.3' $log)"
    done >counts)sh");
  EXPECT_EQ(read("counts"), "both 1\ninterposer 1\nmended 0\nplugin 1\nstatic 1\nx86 0\n");
}

TEST_F(Doctor, TriesABootstrapOnTheCablesOfATriangle) {
  run("ring 3", R"(
    NCCL_SOCKET_IFNAME=enp1s0f0np0 ARX_JOB=cable doctor cable$RANK --json --boxes 3 --wait 60 --no-measure &
    all --no-measure
    wait)");
  for (const std::string box : {"0", "1", "2"}) {
    EXPECT_SAYS(report("cable" + box, UNUSABLE).findings("bootstrap-unreachable"),
                "set NCCL_SOCKET_IFNAME=lan0");
    EXPECT_OMITS(report(box, HEALTHY)["findings"], "bootstrap");
  }
  EXPECT_SAYS(report("cable0").findings("bootstrap-unreachable"), "box0 cannot connect to box2 at ");
  EXPECT_EQ(report("cable0")["bootstrap.1.reached"] + " " + report("cable0")["bootstrap.2.reached"],
            "true false");
}

TEST_F(Doctor, AcceptsABootstrapOnACableThatRoutesLeadTo) {
  run_on(R"(lane 0,enp1s0f0np0,10.1.0.1/24 1,enp1s0f0np0,10.1.0.2/24
            lane 1,enp1s0f1np1,10.2.0.2/24 2,enp1s0f0np0,10.2.0.1/24)",
         R"(
    unset NCCL_SOCKET_IFNAME
    on 0 ip route add default via 10.1.0.2
    on 1 eval 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    on 2 ip route add default via 10.2.0.2
    meet && all --no-measure)");
  EXPECT_EQ(report("0", HEALTHY)["bootstrap.2"], "box2 enp1s0f0np0 10.2.0.1 true true null");
}

// Box 1 has a carrier on the LAN, but is on no bridge. Boxes 0 and 2 have one address between them.
TEST_F(Doctor, TriesABootstrapThatLeadsNowhere) {
  run("switch 3", R"sh(
    on 1 ip -n cables link set "$(ip -n cables -o link | sed -nE 's/^[0-9]+: ([^@]+)@.*,1,lan0$/\1/p')" nomaster
    on 2 eval 'ip address flush dev lan0; ip address add 10.200.0.1/24 dev lan0'
    meet && all --no-measure)sh");
  const std::string first = report("0", UNUSABLE).findings("bootstrap-unreachable");
  for (const char *part : {"box0 cannot connect to box1 at 10.200.0.2 on lan0 (", "guest Wi-Fi",
                           "box1 cannot connect to box0 at 10.200.0.1 on lan0 (",
                           "to box2 at 10.200.0.1 on lan0 (both boxes have that address)"})
    EXPECT_SAYS(first, part);
  EXPECT_SAYS(report("1", UNUSABLE)["bootstrap.0"], "box0 lan0 10.200.0.1 false false");
}

// The lane is so slow that no delay matters beside it, and its test needs the longer lane timeout.
TEST_F(Doctor, AcceptsAHostWithOneFunction) {
  run_on("switch 0,enp1s0f0np0,10.77.1.1/24 0,enP2p1s0f0np0,10.77.11.1/24 1,eth7,10.77.1.2/24",
         "on 1 export WIRE_FAULTS=rdma_eth7:gbps=0.007; all --min-gbps 0.0001");
  const Report spark = report("0", HEALTHY);
  EXPECT_SAYS(spark.findings("no-partner"), "note no-partner roceP2p1s0f0 has no lane");
  EXPECT_SAYS(spark["lanes"], "box0 rocep1s0f0 0 box1 rdma_eth7 0 true 4096");
  EXPECT_EQ(report("1", HEALTHY)["lanes.0.why_no_figures"], "null");
}

TEST_F(Doctor, NamesTheCabledDevicesThatAListLeavesOut) {
  run("ring 3", R"(
    on 0 ip link set enP2p1s0f0np0 down
    on 1 export ARX_RING_NEXT_HCAS=rocep1s0f1,roceP2p1s0f1
    export NCCL_IB_HCA=rocep1s0f1,roceP2p1s0f1
    on 0 eval 'ARX_JOB=other doctor meant --json --boxes 1 --wait 60 &'
    doctor $RANK --json --boxes 3 --wait 0
    wait)");
  EXPECT_SAYS(report("2", UNUSABLE).findings("left-out"),
              "degraded left-out NCCL_IB_HCA (environment) leaves out devices that have a cable: rocep1s0f0, "
              "roceP2p1s0f0 unless");
  EXPECT_SAYS(report("1", UNUSABLE).findings("left-out"), "ARX_RING_*_HCAS (environment) leaves out");
  EXPECT_SAYS(report("meant", HEALTHY).findings("left-out"), "have a cable: rocep1s0f0 unless");
}

// After each change, there is TCP between all addresses, and `wrong` lists the neighbour entries that hold
// another interface's MAC.
TEST_F(Doctor, NamesArpOnASharedSubnetAndItsAdviceHolds) {
  run_on(
      "switch 0,enp1s0f0np0,10.77.1.1/24 0,enP2p1s0f0np0,10.77.1.3/24 "
      "1,enp1s0f0np0,10.77.1.2/24 1,enP2p1s0f0np0,10.77.1.4/24",
      R"sh(
    PATH=$PATH:/usr/sbin:/sbin
    step() { touch $1.$RANK && await test -e $1.$((1 - RANK)); }
    talk() {
      step $1.set && ip neigh flush all && step $1.flushed
      for side in 0 1; do # one box at a time, since a request also teaches
        ((RANK != side)) || python3 -c 'if True:
          import socket, sys
          rank = int(sys.argv[1])
          for own, far in ((3, 2), (3, 4), (1, 2), (1, 4)):
            s = socket.socket()
            s.bind((f"10.77.1.{own + rank}", 0))
            s.connect_ex((f"10.77.1.{far - rank}", 9))' $RANK
        step $1.talked$side
      done
      ip -4 neigh | awk '/lladdr/ { print $1, $5 }' | grep -vxFf true.$((1 - RANK)) >$1.wrong$RANK
      step $1.read
      ARX_JOB=$RANK doctor $1$RANK --json --boxes 1 --wait 60
    }
    for name in enp1s0f0np0 enP2p1s0f0np0; do
      echo "$(ip -4 -br address show $name | awk -F'[ /]+' '{ print $3 }') $(ip -br link show $name | awk '{ print $3 }')"
    done >true.$RANK
    sysctl -qw net.ipv4.conf.{all,enp1s0f0np0,enP2p1s0f0np0}.{arp_ignore,arp_announce,rp_filter}=0
    talk plain
    sysctl -qw net.ipv4.conf.all.arp_ignore=1 && talk half
    sysctl -qw net.ipv4.conf.all.arp_ignore=0
    eval "$(grep -o 'sysctl -w [^`]*' plain$RANK.out)" >/dev/null && talk advised)sh");
  EXPECT_SAYS(report("plain0", DEGRADED).findings("arp"), "enp1s0f0np0 and enP2p1s0f0np0 share the subnet");
  EXPECT_SAYS(report("half0", DEGRADED).findings("arp"), "arp_ignore=1 and arp_announce=0, so ARP can");
  EXPECT_EQ(report("advised0", HEALTHY).findings("arp"), "");
  EXPECT_NE(read("plain.wrong0") + read("plain.wrong1"), "");
  EXPECT_NE(read("half.wrong0") + read("half.wrong1"), "");
  EXPECT_EQ(read("advised.wrong0") + read("advised.wrong1"), "");
}

// Box 0's counters move once its doctor listens, and before the others come. Box 2 has another adapter.
TEST_F(Doctor, ReadsTheAdaptersCountersLinksAndVersions) {
  run("switch 3", R"(
    "$ROOT/tests/doctor/sysfs" sys$RANK && mount --bind sys$RANK /sys
    a=/sys/class/infiniband/rocep1s0f0 b=/sys/class/infiniband/roceP2p1s0f0
    put() { echo "$2" >"$1"; }
    put $a/ports/1/hw_counters/packet_seq_err 7
    put $a/ports/1/counters/symbol_error 'N/A (no PMA)'
    put $b/ports/1/counters/link_downed 2
    on 1 put $b/device/current_link_width 2
    on 1 put $a/fw_ver 28.46.3048
    on 1 put /sys/module/mlx5_core/version 25.10-1.2.8
    on 1 put /sys/module/nvidia/version 590.44.01
    on 2 put $a/device/device 0x101d
    on 2 put $a/fw_ver 22.43.1014
    on 2 put $a/device/current_link_speed '16.0 GT/s PCIe'
    for state in current max; do on 2 put $a/device/${state}_link_width 16; done
    on 2 put $b/device/current_link_speed Unknown
    if ((RANK == 0)); then
      all --no-measure &
      listens() { [[ $(ss -Hltn) ]]; } && await listens
      put $a/ports/1/hw_counters/packet_seq_err 19
      put $b/ports/1/hw_counters/np_cnp_sent 5000000000
    fi
    meet
    on 1 doctor 1 --boxes 3 --wait 60 --no-measure
    on 2 all --no-measure
    wait)");
  const Report first = report("0", DEGRADED), text = report("1", DEGRADED), third = report("2", HEALTHY);
  EXPECT_SAYS(first.findings("roce-errors"),
              "rocep1s0f0 counted lost or damaged packets while the doctor "
              "ran: packet_seq_err went from 7 to 19 reseat");
  EXPECT_OMITS(first["findings"], "link_downed") << "it counted before the doctor ran";
  EXPECT_SAYS(first.findings("congestion"), "note congestion roceP2p1s0f0");
  EXPECT_EQ(first["devices.1.counters.np_cnp_sent"], "congestion 0 5000000000");
  EXPECT_EQ(first["devices.0.counters.symbol_error"], "(missing)");
  EXPECT_EQ(first["devices.0.firmware"] + " " + first["devices.0.pcie"], "28.45.4028 32.0 4");
  EXPECT_EQ(first["versions.1"], "box1 28.46.3048 mlx5_core 25.10-1.2.8 590.44.01");
  EXPECT_SAYS(first.findings("firmware-differs"), "is 28.45.4028 on box0 but 28.46.3048 on box1");
  EXPECT_SAYS(first.findings("driver-differs"), "on box0 but 25.10-1.2.8 on box1");
  EXPECT_SAYS(first.findings("driver-differs"), "580.95.05 on box0 but 590.44.01 on box1");
  EXPECT_OMITS(first["findings"], "box2");
  EXPECT_EQ(first.findings("pcie-link"), "");
  for (const char *part : {"firmware 28.46.3048; PCIe 32 GT/s x4; packet_seq_err=7\n", "nvidia 590.44.01\n",
                           "degraded  the PCIe link of roceP2p1s0f0 runs at 32 GT/s x2"})
    EXPECT_SAYS(text.out, part);
  EXPECT_SAYS(third.findings("pcie-link"), "note pcie-link the PCIe link of rocep1s0f0 runs at 16 GT/s x16");
  EXPECT_EQ(third["devices.1.pcie"], "null");
}

TEST_F(Doctor, RefusesBadOptions) {
  run("chain 1", R"(
    doctor help --help; doctor unknown --fast; doctor bare --boxes
    doctor fraction --boxes 2.5; doctor word --wait soon; doctor negative --min-gbps=-1)");
  EXPECT_SAYS(report("help", 0).out, "Usage: arx doctor");
  const char *const rows[][2] = {{"unknown", "does not take \"--fast\""},
                                 {"bare", "--boxes needs a value"},
                                 {"fraction", "--boxes is \"2.5\"; give a whole number"},
                                 {"word", "--wait is \"soon\"; give a number"},
                                 {"negative", "--min-gbps is \"-1\"; give a number"}};
  for (const auto &row : rows) {
    EXPECT_EQ(report(row[0]).status, USAGE) << row[0];
    EXPECT_SAYS(report(row[0]).err, row[1]);
  }
}

}  // namespace
