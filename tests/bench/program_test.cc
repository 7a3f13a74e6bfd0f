// The whole program, with ranks on loopback. The mocks' clocks make every time exact.
#include "tests/bench/program.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

namespace {

std::string FreePort() {
  sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t bytes = sizeof address;
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(bind(fd, reinterpret_cast<sockaddr *>(&address), bytes), 0);
  getsockname(fd, reinterpret_cast<sockaddr *>(&address), &bytes);
  close(fd);
  return std::to_string(ntohs(address.sin_port));
}

// Starts two ranks apart, and fails if either does.
std::string Pair(const std::string &first, const std::string &second,
                 const std::string &arguments = "--backends arx") {
  const std::string command = " $BENCH --no-wire --csv r.csv -e 1K --timeout 60 " + arguments;
  return "export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((" + FreePort() + " - 1))\n" + second + command +
         " $SECOND &\n" + first + command + " && wait $!";
}

TEST_F(Program, RefusesBadOptionsByName) {
  const std::vector<std::pair<const char *, const char *>> cases = {
      {"--ranks 2 -b 8X", "--minbytes is \"8X\""},
      {"--ranks 2 -b 8M -e 1M", "-b is larger"},
      {"--ranks 2 -n 0", "from 1 to"},
      {"--ranks 2 -a 4", "from 0 to 3"},
      {"--ranks 2 -b 1 -e 1G -i 1", "larger steps"},
      {"--ranks 2 --op sum", "one of all-reduce"},
      {"--ranks 2 --op norm --backends nccl", "needs the back end arx"},
      {"--ranks 2 --worlds 3", "only 2 ranks"},
      {"--ranks 2 --distance 2", "only 2 ranks"},
      {"--ranks 2 --choices ring/fast", "one of auto, ll"},
      {"--ranks 2 -g 8", "--ranks"},
      {"--ranks 2 --nope", "does not take \"--nope\""},
      {"--ranks 2 --dat half", "does not take \"--dat\""},
      {"--rank=2", "does not take \"--rank=...\""},
      {"--ranks 2.0E0", "give a whole number"},
      {"--ranks +2", "give a whole number"},
      {"--ranks 2 -b 1,048,576", "give a size"},
      {"--ranks 2 -b -8K", "give a size"},
      {"--ranks 2 -b 99999999999999999999", "give a size"},
      {"--ranks", "needs a value"},
      {"all-reduce", "--op"},
      {"", "give --ranks"},
      {"--ranks 2 --tune t --backends arx", "plugin or nccl"},
      {"--ranks 2 --out /dev/null/x", "cannot create"},
      {"--from nothing", "cannot open"}};
  for (const auto &[arguments, message] : cases) {
    EXPECT_EQ(Shell(std::string("$BENCH --no-wire ") + arguments), 2) << arguments;
    EXPECT_SAYS(output, message);
  }
}

TEST_F(Program, HasHelpAndAVersion) {
  ASSERT_EQ(Shell("$BENCH --version && $BENCH --help"), 0);
  EXPECT_SAYS(output, "arx " ARX_VERSION "\nUsage: arx bench");
  EXPECT_SAYS(output, "\n  -n, --iters N             calls in a batch (20)\n");
}

TEST_F(Program, KeepsAnyTextOfTheUsersAsTextInItsFiles) {
  ASSERT_EQ(Local("--ranks 2 -e 1K --backends arx --out o", R"(NCCL_IB_HCA=$'<b>"\\\n\xff\xc3\xa9')"), 0)
      << output;
  for (const char *member : {"\"version\": 1,", "\"NCCL_IB_HCA\": \"<b>\\\"\\\\\\n\ufffd\u00e9\"",
                             "\"gpu\": \"Mock <GPU>\"", "\"state\": \"done\""})
    EXPECT_SAYS(read("o/manifest.json"), member);
  EXPECT_SAYS(read("o/report.html"), "NCCL_IB_HCA=&#60;b&#62;&#34;");
}

TEST_F(Program, FailsWhenItsOutputIsLost) {
  for (const char *arguments : {"--ranks 2 -e 1K --backends arx", "--from r.csv"}) {
    EXPECT_EQ(Local(arguments + std::string(" >/dev/full")), 1);
    EXPECT_SAYS(output, "cannot write the output: No space");
  }
}

TEST_F(Program, KeepsSecretsOutOfItsFiles) {
  ASSERT_EQ(Local("--ranks 2 -e 1K --backends arx --out o",
                  "HF_TOKEN=hush1 ARX_JOB=hush2 NCCL_OTEL_HEADERS=hush3 CUDA_REPO=https://me:hush4@host/ "
                  "WIRE_API=hush5 "
                  "NCCL_PASSCODE=918273645 NCCL_ALGO=Ring NCCL_BUFFSIZE=4194304 ARX_CODING=off"),
            0)
      << output;
  for (const std::string &text :
       {read("o/manifest.json"), read("o/report.html"), read("o/results.csv"), output})
    for (const char *secret : {"hush", "918273645"}) EXPECT_OMITS(text, secret);
  for (const char *member : {R"("NCCL_ALGO": "Ring")", R"("NCCL_BUFFSIZE": "4194304")",
                             R"("ARX_CODING": "off")", R"("WIRE_API": "(not shown)"})
    EXPECT_SAYS(read("o/manifest.json"), member);
}

TEST_F(Program, PrintsTheTableOfNcclTests) {
  ASSERT_EQ(Local("--ranks 4 --backends nccl,arx -b 8000 -e 24000 -i 8000 -g 1 --wire-gbps 16"), 0) << output;
  EXPECT_SAYS(output,
              "       16000          8000  bfloat16     sum      -1     14.00    1.14    1.71      0     "
              "14.00    1.14    1.71      0");
  EXPECT_SAYS(output, "16000B    54.00   1.00    22.2   14.00   0.26    85.7");
  EXPECT_EQ(Rows({{"version", "1"}, {"wrong", "0"}}).size(), 12U);
}

TEST_F(Program, ChecksEveryOperationTypeAndLaunch) {
  for (const char *variant : {"-d bfloat16", "-d half --fp8", "-d float --topk 3 -G 2"}) {
    ASSERT_EQ(
        Local(std::string("--ranks 3 --sizes 3K --backends nccl,arx --launch eager,graph --distance "
                          "1,2 --op sendrecv,all-reduce,all-gather,"
                          "reduce-scatter,broadcast,all-to-all,finalize,finalize-reduce-scatter,norm ") +
              variant),
        0)
        << output;
    EXPECT_EQ(Rows({{"wrong", "0"}}).size(), 50U) << read("r.csv");
  }
  for (const char *launch : {"eager", "graph"})
    EXPECT_NEAR(Figure({{"op", "finalize"}, {"launch", launch}}, "share_of_limit"), 0.9, 1e-3);
  EXPECT_NEAR(Figure({{"op", "norm"}, {"launch", "graph"}, {"placement", "in-place"}}, "median_us"), 12.768,
              1e-3);
}

TEST_F(Program, TheRootsOfABroadcastTakeTurns) {
  ASSERT_EQ(Local("--ranks 3 --sizes 1K --backends arx --op broadcast --placement out-of-place -c 0 "
                  "--launch graph",
                  "MOCK_ROOTS=roots"),
            0)
      << output;
  EXPECT_EQ(Figure({}, "iterations"), 3);
  EXPECT_SAYS(read("roots"), "120120120");
}

TEST_F(Program, AnAllToAllOnAnOlderNcclIsAGroupOfSends) {
  ASSERT_EQ(Local("--ranks 3 --sizes 3K --backends nccl --op all-to-all", "MOCK_NCCL_VERSION=22707"), 0)
      << output;
  EXPECT_EQ(Figure({}, "wrong"), 0);
}

// Each file holds 1, -2 and 0.5 in bf16, after something else.
constexpr char kSaveTensors[] = R"sh(python3 - <<'END'
import json, struct
values = struct.pack("<3H", 0x3F80, 0xC000, 0x3F00)
header = json.dumps({"__metadata__": {"format": "pt"},
                     "ids": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4]},
                     "x": {"dtype": "BF16", "shape": [3], "data_offsets": [4, 10]}}).encode()
whole = struct.pack("<Q", len(header)) + header + b"\xff" * 4 + values
npy = b"{'descr': '<u2', 'fortran_order': False, 'shape': (3,), }".ljust(117) + b"\n"
npy = b"\x93NUMPY\1\0" + struct.pack("<H", len(npy)) + npy
for name, data in {"x.safetensors": whole, "cut.safetensors": whole[:-2], "x.npy": npy + values,
                   "inf.npy": npy + b"\x80\x7f" * 3, "cut.npy": npy + values[:4],
                   "wide.npy": npy.replace(b"<u2", b"<f8") + values * 4,
                   "early.safetensors": whole.replace(b"[4, 10]", b"[-2, 0]"), "x.pt": b"PK\3\4" * 9, "empty": b""}.items():
    open(name, "wb").write(data)
END
mkfifo pipe
)sh";

TEST_F(Program, ChecksEveryKindOfData) {
  ASSERT_EQ(Shell(kSaveTensors), 0) << output;
  const std::string run = "--ranks 3 --sizes 3K --backends nccl,arx --op all-reduce,all-gather,norm --data ";
  for (const auto &[data, name] : Row{{"normal", "normal"},
                                      {"noise", "noise"},
                                      {"noise -d half", "noise"},
                                      {"widened", "widened"},
                                      {"x.npy", "file"},
                                      {"x.safetensors", "file"}}) {
    ASSERT_EQ(Local(run + data), 0) << output;
    EXPECT_EQ(Rows({{"wrong", "0"}, {"input_data", name}, {"placement", "out-of-place"}}).size(), 5U)
        << read("r.csv");
    EXPECT_EQ(Rows({{"placement", "in-place"}}).size(), 0U);
    EXPECT_SAYS(output, name + " data");
  }
  EXPECT_EQ(Local(run + "x.npy", "MOCK_FAULT=sloppy"), 1);
  for (const auto &[data, message] :
       Row{{"half", "takes `cancelling`, `normal`, `noise`, `widened` or a file"},
           {"cut.safetensors", "cut short"},
           {"x.npy -d float", "has no float values"},
           {"inf.npy", "not finite"},
           {"cut.npy", "cut short"},
           {"wide.npy", "but some of type <f8"},
           {"early.safetensors", "damaged"},
           {"pipe", "not a .safetensors or .npy file"},
           {"x.pt", "not a .safetensors or .npy file"},
           {"empty", "not a .safetensors or .npy file"},
           {".", "not a .safetensors or .npy file"}}) {
    EXPECT_EQ(Local(run + data), 2) << data;
    EXPECT_SAYS(output, message);
  }
}

TEST_F(Program, OpensResultsThatNameNoData) {
  ASSERT_EQ(Local("--ranks 2 --sizes 1K --backends arx"), 0) << output;
  ASSERT_EQ(Shell("cut -d, -f1-26 r.csv >old.csv && ! grep input_data old.csv && "
                  "$BENCH --from old.csv --csv new.csv"),
            0)
      << output;
  EXPECT_EQ(read("new.csv"), read("r.csv"));
  ASSERT_EQ(Local("--ranks 2 --sizes 2K --backends arx --data normal"), 0) << output;
  ASSERT_EQ(
      Shell(
          "cat old.csv r.csv >both.csv && tail -n +2 r.csv >>new.csv && $BENCH --from both.csv --csv r.csv"),
      0)
      << output;
  EXPECT_EQ(read("r.csv"), read("new.csv"));
}

TEST_F(Program, CountsWrongValues) {
  EXPECT_EQ(
      Local(
          "--ranks 3 --sizes 3K --backends nccl,arx --op "
          "all-reduce,all-gather,broadcast,all-to-all,finalize-reduce-scatter,norm --placement out-of-place",
          "MOCK_FAULT=sloppy"),
      1);
  EXPECT_EQ(Figure({{"backend", "nccl"}, {"op", "all-reduce"}}, "wrong"), 2)
      << "one unwritten element, in two checks";
  EXPECT_EQ(Figure({{"backend", "arx"}, {"op", "all-reduce"}}, "wrong"), 0);
  for (const char *op : {"all-gather", "broadcast", "all-to-all", "finalize-reduce-scatter", "norm"})
    EXPECT_GT(Figure({{"backend", "arx"}, {"op", op}}, "wrong"), 500) << op;
  EXPECT_SAYS(output, "wrong values");
  EXPECT_EQ(Local("--ranks 3 --sizes 3K --backends nccl -c 0", "MOCK_FAULT=sloppy"), 0);
  EXPECT_EQ(Rows({{"wrong", ""}}).size(), 2U);
}

TEST_F(Program, HoldsArxToTheOrderOfTheRule) {
  for (const char *type : {"bfloat16", "half", "float"}) {
    EXPECT_EQ(Local(std::string("--ranks 3 --sizes 4K --backends arx --placement in-place -d ") + type,
                    "MOCK_FAULT=reversed-sum"),
              1);
    EXPECT_GT(Figure({}, "wrong"), 50) << type;
  }
}

TEST_F(Program, TimesASendAtItsReceiver) {
  ASSERT_EQ(Local("--ranks 2 --op send=30000 --backends nccl -a 0"), 0) << output;
  EXPECT_EQ(Figure({}, "median_us"), 15);
}

TEST_F(Program, ShortensLongBatches) {
  ASSERT_EQ(Local("--ranks 2 --sizes 4000,1960000,64M --backends arx --placement in-place -n 50 --batch-ms 2",
                  "MOCK_NO_DATA=1"),
            0)
      << output;
  EXPECT_EQ(Figure({{"bytes", "4000"}}, "iterations"), 50);
  EXPECT_EQ(Figure({{"bytes", "1960000"}}, "iterations"), 4);
  EXPECT_EQ(Figure({{"bytes", "67108864"}}, "iterations"), 1);
}

TEST_F(Program, KeepsOtherResultsWhenABackEndFails) {
  const std::vector<std::pair<const char *, const char *>> cases = {
      {"crash", "rank 1: the process ended: Killed"},
      {"hang", "no progress for 60 s"},
      {"lose-peer", "rank 1: a transfer failed"}};
  for (const auto &[fault, message] : cases) {
    EXPECT_EQ(Local("--ranks 3 --sizes 1K,8K --backends nccl,plugin --out o --timeout 60",
                    std::string("rm -f hanging; MOCK_FAULT=") + fault),
              1);
    if (fault == std::string("hang")) {
      EXPECT_SAYS(output, "# progress: run 1 of 2 (nccl, 3 ranks), size 1 of 2");
    }
    EXPECT_SAYS(output, std::string("nccl on 3 ranks failed: ") + message);
    EXPECT_SAYS(read("o/report.html"), message);
    EXPECT_EQ(Rows({{"backend", "plugin"}, {"wrong", "0"}}).size(), 4U) << fault;
    if (fault != std::string("lose-peer")) {
      EXPECT_EQ(Rows({{"backend", "nccl"}}).size(), 2U) << fault;
    }
  }
}

TEST_F(Program, SaysWhereNcclIsMissing) {
  EXPECT_EQ(Local("--ranks 2 -e 1K --backends nccl,arx", "ARX_NCCL_LIBRARY=/no/libnccl.so.2"), 1);
  EXPECT_SAYS(output, "set ARX_NCCL_LIBRARY");
  EXPECT_EQ(Rows().size(), 2U);
}

TEST_F(Program, TakesTheNcclThatPipInstalled) {
  EXPECT_EQ(
      Shell(
          R"(mkdir -p nvidia/nccl/lib && cp "$ARX_NCCL_LIBRARY" nvidia/nccl/lib/libnccl.so.2 && cp -rL "${BENCH%/*}/.." arx
                     ARX_NCCL_LIBRARY= LD_LIBRARY_PATH=$BUILD/lib arx/bin/${BENCH##*/} -q --no-wire --ranks 2 -e 1K --backends nccl)"),
      0);
  EXPECT_EQ(output, "") << "--quiet";
}

TEST_F(Program, RunsNcclWithVllmsInvariantSettings) {
  ASSERT_EQ(Local("--ranks 3 --sizes 4K --backends nccl-invariant --placement in-place"), 0) << output;
  EXPECT_EQ(Rows({{"used_algorithm", "tree"}, {"used_protocol", "simple"}, {"comm_channels", "1"}}).size(),
            1U);
}

TEST_F(Program, TellsTheModesApartByTheirBits) {
  ASSERT_EQ(Local("--ranks 3 --determinism --hidden 16 --backends tuner,tuner-invariant,arx"), 0) << output;
  EXPECT_SAYS(output, "tuner            yes              no: ");
  EXPECT_SAYS(output, "tuner-invariant  yes              yes                        no: ");
  EXPECT_SAYS(output, "arx              yes              yes                        yes");
  ASSERT_EQ(Local("--ranks 3 --determinism --hidden 16 --backends nccl", "MOCK_FAULT=drift"), 0) << output;
  EXPECT_SAYS(output, "no: 6 of 10 runs differ");
}

TEST_F(Program, TunesATableThatGivesTheBestTimes) {
  ASSERT_EQ(Local("--ranks 3 --worlds 2,3 --op all-reduce --sizes 4K,256K,1M,4M --channels 1,2,4 --prune "
                  "--placement out-of-place "
                  "--tune t.csv --out o",
                  "MOCK_NO_DATA=1"),
            0)
      << output;
  const std::string table = read("t.csv");
  EXPECT_SAYS(table, "NCCL_MIN_NCHANNELS=4");
  EXPECT_SAYS(table,
              "1,all-reduce,3,32KiB,tree,ll,2\n1,all-reduce,3,any,ring,simple,2\n1,all-reduce,2,32KiB");
  EXPECT_SAYS(output, "all-reduce with ring/ll128/1 is left out");
  EXPECT_NEAR(Figure({{"ranks", "3"}, {"backend", "plugin"}, {"algorithm", "auto"}, {"bytes", "262144"}},
                     "median_us"),
              294.144, 1e-3);
  EXPECT_NEAR(Figure({{"ranks", "3"}, {"backend", "table"}, {"bytes", "262144"}}, "median_us"), 193.072,
              1e-3);
  EXPECT_TRUE(Rows({{"algorithm", "tree"}, {"bytes", "4194304"}}).empty()) << "pruned";
  for (const char *part :
       {"<svg", "NCCL's choices on the back end plugin", "all-reduce by world size", "Mock &#60;GPU&#62;"})
    EXPECT_SAYS(read("o/report.html"), part);
  EXPECT_OMITS(read("o/report.html"), "nan");

  // The results as a German spreadsheet saves them.
  ASSERT_EQ(Shell("tr ,. ';,' <r.csv | sed 's/$/\\r/' >saved.csv && $BENCH --from saved.csv --tune again.csv "
                  "--csv copy.csv"),
            0)
      << output;
  EXPECT_EQ(read("again.csv"), table);
  ASSERT_EQ(Shell("export $($BENCH --from r.csv --tune t.csv --out again | grep -o 'NCCL_TUNER_PLUGIN=.*')\n"
                  "$BUILD/bin/arx env --format docker"),
            0)
      << "the settings that it prints are ones that arx takes: " << output;
  EXPECT_SAYS(output, "/t.csv@");
  EXPECT_SAYS(output, "NCCL_MAX_NCHANNELS=4\nNCCL_MIN_NCHANNELS=4\n");
  EXPECT_SAYS(read("again/report.html"), "all-reduce by world size");
  EXPECT_EQ(read("copy.csv"), read("r.csv"));
  EXPECT_EQ(Shell("awk -F';' -v OFS=';' 'NR == 2 { $19 = \"12,048\" } 1' saved.csv >short.csv && $BENCH "
                  "--from short.csv --csv copy.csv"),
            0)
      << output;
  EXPECT_SAYS(read("copy.csv"), ",12.0480,");
  EXPECT_EQ(Shell("tr , ';' <r.csv | awk -F';' -v OFS=';' 'NR == 2 { $19 = \"12,048\" } 1' >mixed.csv && "
                  "$BENCH --from mixed.csv"),
            2);
  EXPECT_SAYS(output, "mixed.csv, line 2: median_us is \"12,048\"");
  EXPECT_EQ(Shell("sed '2s/,0,cancelling/,77,cancelling/' r.csv >wrong.csv && $BENCH --from wrong.csv"), 1);
  EXPECT_SAYS(output, "1 rows of wrong.csv have wrong values");
  EXPECT_EQ(Shell("sed '3s/plugin/plugout/' r.csv >bad.csv && $BENCH --from bad.csv"), 2);
  EXPECT_SAYS(output, "bad.csv, line 3: backend is \"plugout\"");
}

TEST_F(Program, RefusesTablesThatDiffer) {
  const std::string tables =
      "for a in ring tree; do printf "
      "'version,collective,ranks,max_bytes,algorithm,protocol,channels\\n1,all-reduce,any,any,%s,ll,1\\n' $a "
      ">$a; done\n";
  EXPECT_EQ(Shell(tables + Pair("RANK=0 WORLD_SIZE=2 ARX_TUNER_TABLE=ring",
                                "RANK=1 WORLD_SIZE=2 ARX_TUNER_TABLE=tree", "--backends table")),
            1);
  EXPECT_SAYS(output, "the tuners differ");
  EXPECT_EQ(
      Shell(Pair("RANK=0 WORLD_SIZE=2", "RANK=1 WORLD_SIZE=2 ARX_TUNER_TABLE=tree", "--backends table")), 1);
  EXPECT_SAYS(output, "rank 0 has \"repeatable, 4 channels\" and rank 1 \"repeatable, 4 channels, table ");
}

// Prints the variables of `arx env` that NCCL does not see under the back end, and those that only it sees.
TEST_F(Program, GivesEachBackEndOnArxTheEnvironmentOfArxRun) {
  const std::string compare = R"sh(
    printf '%s\n' version,collective,ranks,max_bytes,algorithm,protocol,channels 1,all-reduce,any,any,ring,ll,8 >t
    [[ -d $folder ]] || { cp -rL "${BENCH%/*}/.." "$folder" && cp "$BUILD/bin/arx" "$folder/bin"; }
    kept() { grep -E '^(NCCL|ARX|LD|VLLM|SGLANG)_' | grep -Ev '^(NCCL_(DEBUG|HOSTID)|ARX_(LOG|LINGER|LAN|NCCL))' | sort -u; }
    MOCK_ENVIRONMENT=seen "$folder/bin/${BENCH##*/}" -q --no-wire --ranks 2 -e 1K -n 1 --backends $1 &&
      "$folder/bin/arx" env --format docker "${@:2}" >printed &&
      diff <(kept <printed) <(kept <seen) | grep '^[<>]' | sed "s|=.*/|=|"
  )sh";
  const std::pair<const char *, const char *> cases[] = {
      {"set -- tuner --plugins-only --tuner repeatable", ""},
      {"set -- tuner-invariant --plugins-only --tuner invariant", ""},
      {"export ARX_TUNER_TABLE=t; set -- table --plugins-only --tuner repeatable", ""},
      {"set -- interposer --strict --tuner repeatable", ""},
      {"folder='my models, new'; set -- interposer --strict --tuner repeatable", ""},
      {"set -- plugin --plugins-only --tuner repeatable",
       "< NCCL_MAX_NCHANNELS=4\n< NCCL_MIN_NCHANNELS=4\n< NCCL_TUNER_PLUGIN=libnccl-tuner-arx.so\n> "
       "NCCL_TUNER_PLUGIN=STATIC_PLUGIN\n"}};
  for (const auto &[arguments, differences] : cases) {
    EXPECT_EQ(Shell(std::string("folder=arx; ") + arguments + compare), 0) << arguments;
    EXPECT_EQ(output, differences) << arguments;
  }
}

TEST_F(Program, FreesNcclsOwnTransportFromAnOuterArxRun) {
  ASSERT_EQ(
      Shell(R"sh(eval "$("$BUILD/bin/arx" env --plugins-only)"; export NCCL_MIN_NCHANNELS=2 NCCL_BUFFSIZE=7
                     MOCK_ENVIRONMENT=seen $BENCH --no-wire --ranks 2 -e 1K --backends nccl)sh"),
      0)
      << output;
  EXPECT_SAYS(output, "(network IB, ");
  for (const char *line : {"NCCL_NET_PLUGIN=none\n", "NCCL_BUFFSIZE=7\n"}) EXPECT_SAYS(read("seen"), line);
  EXPECT_OMITS(read("seen"), "NCHANNELS");
}

TEST_F(Program, FollowsEachLauncher) {
  for (const auto &[rank, world] : {std::pair<std::string, std::string>{"RANK", "WORLD_SIZE"},
                                    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                    {"PMI_RANK", "PMI_SIZE"},
                                    {"SLURM_PROCID", "SLURM_NTASKS"}}) {
    std::string start = world;
    start.append("=2 ").append(rank);
    EXPECT_EQ(Shell("rm -f r.csv\n" + Pair(start + "=0", start + "=1")), 0) << output;
    EXPECT_EQ(Rows({{"ranks", "2"}}).size(), 2U);
  }
}

TEST_F(Program, NamesRanksThatDoNotFit) {
  EXPECT_EQ(Shell("SECOND='-n 3'\n" + Pair("RANK=0 WORLD_SIZE=2", "RANK=1 WORLD_SIZE=2")), 1);
  EXPECT_SAYS(output, "rank 1 has other options");
  EXPECT_EQ(Shell(Pair("RANK=0 WORLD_SIZE=2", "RANK=1 WORLD_SIZE=3")), 1);
  EXPECT_SAYS(output, "rank 1 has a world size of 3");
  const std::string alone =
      " WORLD_SIZE=3 $BENCH --no-wire --timeout 1 --port " + FreePort() + " --master 127.0.0.";
  EXPECT_EQ(Shell("RANK=0" + alone + "1 & RANK=2" + alone + "2; second=$?; wait $!; echo $? $second"), 0);
  EXPECT_SAYS(output, "\n1 1\n");
  EXPECT_SAYS(output, "within 1 s: 1 2");
  EXPECT_SAYS(output, "rank 2 could not reach rank 0");
}

TEST_F(Program, WhatAnotherProgramOnTheMastersPortSaysStaysText) {
  EXPECT_EQ(Shell(R"sh(RANK=1 WORLD_SIZE=2 python3 -c 'if 1:
    import os, socket, subprocess
    master = socket.create_server(("127.0.0.1", 0))
    port = str(master.getsockname()[1])
    rank = subprocess.Popen([os.environ["BENCH"], "--no-wire", "--master", "127.0.0.1", "--port", port])
    call = master.accept()[0]
    call.sendall(b"no\x1b[2J".ljust(1024))
    exit(rank.wait())')sh"),
            1);
  EXPECT_SAYS(output, "no?[2J");
}

}  // namespace
