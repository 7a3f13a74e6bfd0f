// The `arx` command: its arguments, and the environment that it gives.
#include "tests/cli/installation.h"

namespace {

using Command = Installation;

TEST_F(Command, HasHelpAndAVersion) {
  EXPECT_EQ(output("arx --version"), "arx " ARX_VERSION "\n");
  for (const std::string name : {"setup", "run", "status", "env", "doctor", "report", "relay", "settings"}) {
    EXPECT_SAYS(output("arx --help"), "  " + name + " ");
    EXPECT_SAYS(output("arx " + name + " --help"), "Usage: arx " + name);
  }
}

TEST_F(Command, RefusesWhatItDoesNotUnderstand) {
  expect_failure("arx", 2, "Usage: arx COMMAND");
  expect_failure("arx walk", 2, "\"walk\" is not a command");
  expect_failure("arx run", 2, "no command to run");
  expect_failure("arx run --fast true", 2, "does not take \"--fast\"");
  expect_failure("arx run --format docker true", 2, "does not take \"--format\"");
  expect_failure("arx run --tuner", 2, "--tuner needs a value");
  expect_failure("arx run --tuner fast true", 2, "repeatable|invariant|off");
  expect_failure("arx run --strict --plugins-only true", 2, "--strict needs the interposer");
  expect_failure("ARX_PORT=0 arx run true", 2, "ARX_PORT is \"0\"");
  expect_failure("arx env extra", 2, "does not take \"extra\"");
  expect_failure("arx env --format yaml", 2, "use shell or docker");
  expect_failure("arx env --lib-dir lib", 2, "absolute path");
  expect_failure("arx env >/dev/full", 1, "cannot write");
  expect_failure("ARX_PORT=0 arx relay", 2, "ARX_PORT is \"0\"");
  expect_failure("ARX_PORT=0 arx env", 2, "ARX_PORT is \"0\"");
  expect_failure("LD_PRELOAD=$'a\\nb' arx env --format docker", 2, "LD_PRELOAD holds a line break");
  expect_failure("arx relay now", 2, "does not take \"now\"");
  expect_failure("arx settings --json", 2, "does not take \"--json\"");
}

TEST_F(Command, RunBecomesTheCommand) {
  EXPECT_EQ(shell("arx run $host exit 42").status, 42);
  EXPECT_EQ(output("arx run -- $host show --strict show ARX_STRICT"), "(unset)\n(unset)\n");
  EXPECT_EQ(output("\"$bin/arx\" run --plugins-only sh -c 'echo $$' >pid & wait; echo $(($(<pid) - $!))"),
            "0\n")
      << "the same process, which gets the signals";
  expect_failure("arx run -- no-such-program", 127, "cannot run no-such-program");
  expect_failure("arx run -- ./script", 126, "cannot run ./script");
}

TEST_F(Command, RunSetsUpThePluginsAndTheInterposer) {
  const std::string interposer = library("libarx-nccl.so") + "\n";
  EXPECT_EQ(output("arx run $host show NCCL_NET show NCCL_NET_PLUGIN_REF_COUNT show NCCL_MAX_NCHANNELS"),
            "arx\n1\n4\n");
  EXPECT_EQ(output("arx run $host show NCCL_NET_PLUGIN show NCCL_TUNER_PLUGIN"),
            library("libnccl-net-arx.so\n") + library("libnccl-tuner-arx.so\n"));
  EXPECT_EQ(output("arx run $host show LD_PRELOAD show VLLM_NCCL_SO_PATH show SGLANG_NCCL_SO_PATH"),
            interposer + interposer + interposer);
  EXPECT_EQ(output("arx run --strict --tuner=invariant $host show ARX_STRICT show ARX_TUNER_MODE show "
                   "NCCL_MAX_NCHANNELS"),
            "1\ninvariant\n1\n");
  EXPECT_EQ(output("ARX_TUNER_CHANNELS=2 arx run $host show NCCL_MAX_NCHANNELS"), "2\n");
}

TEST_F(Command, RunOverridesWhatBypassesThePluginsAndSaysSo) {
  const Outcome outcome = shell(
      "NCCL_NET=IB NCCL_NET_PLUGIN=none NCCL_TUNER_PLUGIN=none NCCL_NET_PLUGIN_REF_COUNT=0 arx run $host "
      "show NCCL_NET show "
      "NCCL_NET_PLUGIN");
  EXPECT_EQ(outcome.out, "arx\n" + library("libnccl-net-arx.so\n"));
  for (const char *setting :
       {"NCCL_NET=IB", "NCCL_NET_PLUGIN=none", "NCCL_TUNER_PLUGIN=none", "NCCL_NET_PLUGIN_REF_COUNT=0"})
    EXPECT_SAYS(outcome.err, setting);
  EXPECT_EQ(output("NCCL_NET=' \"ARX\"' NCCL_NET_PLUGIN=arx NCCL_TUNER_PLUGIN= arx run $host show NCCL_NET"),
            "arx\n");
}

TEST_F(Command, RunKeepsTheUsersSettingsAndPreloads) {
  EXPECT_EQ(
      output("NCCL_MAX_NCHANNELS=8 NCCL_ALGO=Tree arx run $host show NCCL_MAX_NCHANNELS show NCCL_ALGO"),
      "8\nTree\n");
  EXPECT_EQ(
      output("NCCL_PROTO=LL ARX_SPIN_TIMEOUT_S=0 arx run $host show NCCL_PROTO show ARX_SPIN_TIMEOUT_S"),
      "LL\n0\n");
  EXPECT_EQ(shell("SGLANG_NCCL_SO_PATH=/my/nccl.so arx run $host show ARX_NCCL_LIBRARY").out,
            "/my/nccl.so\n");
  EXPECT_EQ(output("LD_PRELOAD='libm.so.6 libnccl.so.2' arx run $host show LD_PRELOAD"),
            "libm.so.6:" + library("libarx-nccl.so") + ":libnccl.so.2\n");
  const Outcome outcome = shell("NCCL_TUNER_PLUGIN=mine arx run $host show NCCL_TUNER_PLUGIN");
  EXPECT_EQ(outcome.out, "mine\n");
  EXPECT_SAYS(outcome.err, "arx's tuner is not in use");
}

TEST_F(Command, RunNestsAndPluginsOnlyUndoesTheInterposer) {
  const std::string show = " $host show LD_PRELOAD show VLLM_NCCL_SO_PATH show NCCL_NET";
  EXPECT_EQ(output("arx run \"$bin/arx\" run" + show), output("arx run" + show));
  EXPECT_EQ(output("arx run --plugins-only" + show), "(unset)\n(unset)\narx\n");
  EXPECT_EQ(output("arx run \"$bin/arx\" run --plugins-only" + show), "(unset)\n(unset)\narx\n");
}

TEST_F(Command, PluginsOnlyDoesNotLetStrictPassInSilence) {
  expect_failure("ARX_STRICT=1 arx run --plugins-only true", 0, "none follows the sum rule");
}

TEST_F(Command, OnlyAFolderThatNcclCannotTakeGoesOnTheLibraryPath) {
  const std::string show =
      "LD_LIBRARY_PATH=/mine arx run --plugins-only $host show LD_LIBRARY_PATH show NCCL_TUNER_PLUGIN";
  EXPECT_EQ(output(show), "/mine\n" + library("libnccl-tuner-arx.so\n"));
  for (const std::string &folder : {std::string("a,b"), std::string(200, 'x')}) {
    install(folder);
    EXPECT_EQ(output(show), lib.string() + ":/mine\nlibnccl-tuner-arx.so\n");
  }
}

TEST_F(Command, AnIncompleteInstallationIsNamed) {
  fs::remove(lib / "libarx-nccl.so");
  expect_failure("arx run true", 1, "libarx-nccl.so");
  EXPECT_EQ(output("arx run --plugins-only true"), "");
  install("a:b");
  expect_failure("LD_LIBRARY_PATH=" ARX_LIBRARIES " arx run true", 2, "no ':'");
}

TEST_F(Command, EnvGivesAShellWhatRunGives) {
  install("it's a folder");
  const std::string show =
      " $host show LD_PRELOAD show LD_LIBRARY_PATH show NCCL_NET_PLUGIN show SGLANG_NCCL_SO_PATH";
  EXPECT_EQ(output("eval \"$(arx env)\";" + show), output("arx run" + show));
  const std::string serving =
      " $host show ARX_STRICT show ARX_OVERLAP show PYTHONPATH show VLLM_BATCH_INVARIANT";
  for (const std::string option : {"--strict", "--deterministic", "--overlap"}) {
    const std::string by_env = "eval \"$(arx env " + option + ")\";", by_run = "arx run " + option;
    EXPECT_EQ(output(by_env + serving), output(by_run + serving));
  }
  EXPECT_EQ(output("eval \"$(arx env)\"; eval \"$(arx env --plugins-only)\"; $host show LD_PRELOAD"),
            "(unset)\n");
}

TEST_F(Command, EnvWritesADockerFileForAnotherFolder) {
  EXPECT_EQ(output("arx env --format docker --lib-dir /opt/arx/lib"),
            "NCCL_NET_PLUGIN=/opt/arx/lib/libnccl-net-arx.so\n"
            "NCCL_NET=arx\n"
            "NCCL_NET_PLUGIN_REF_COUNT=1\n"
            "NCCL_TUNER_PLUGIN=/opt/arx/lib/libnccl-tuner-arx.so\n"
            "NCCL_MAX_NCHANNELS=4\n"
            "NCCL_LL128_C2C=0\n"
            "ARX_SPIN_TIMEOUT_S=1800\n"
            "LD_PRELOAD=/opt/arx/lib/libarx-nccl.so\n"
            "VLLM_NCCL_SO_PATH=/opt/arx/lib/libarx-nccl.so\n"
            "SGLANG_NCCL_SO_PATH=/opt/arx/lib/libarx-nccl.so\n");
}

TEST_F(Command, EnvPassesOnTheSettingsThatItFollowed) {
  EXPECT_SAYS(output("ARX_STRICT=1 ARX_TUNER_MODE=invariant arx env --format docker"),
              "ARX_STRICT=1\nARX_TUNER_MODE=invariant\n");
  EXPECT_SAYS(shell("eval \"$(arx env)\"; arx run --tuner invariant true").err,
              "NCCL_MAX_NCHANNELS=4 is kept");
}

TEST_F(Command, RunTakesAValueThatNcclWould) {
  const Outcome outcome = shell("NCCL_IB_GID_INDEX=auto arx run $host show NCCL_IB_GID_INDEX");
  EXPECT_EQ(outcome.out, "auto\n");
  EXPECT_SAYS(outcome.err, "NCCL_IB_GID_INDEX is \"auto\", which arx reads as -1");
  EXPECT_OMITS(outcome.err, "warning");
}

TEST_F(Command, RunTreatsNcclsFileAsTheEnvironment) {
  const std::string file =
      "printf '%s\\r\\n' '#NCCL_PROTO=LL' NCCL_MAX_NCHANNELS=8 NCCL_PROTO=Simple "
      "NCCL_TUNER_PLUGIN=libsite.so "
      "NCCL_NET=IB ARX_SPIN_TIMEOUT_S=7 >site.conf; export NCCL_CONF_FILE=site.conf; ";
  const Outcome outcome =
      shell(file +
            "arx run $host show NCCL_MAX_NCHANNELS show NCCL_PROTO show NCCL_TUNER_PLUGIN "
            "show NCCL_NET show ARX_SPIN_TIMEOUT_S");
  EXPECT_EQ(outcome.out, "8\nSimple\nlibsite.so\narx\n7\n");
  EXPECT_SAYS(outcome.err, "NCCL_NET=IB would keep NCCL off arx");
  EXPECT_SAYS(outcome.err, "NCCL_TUNER_PLUGIN=libsite.so is kept");
  EXPECT_EQ(shell(file + "NCCL_PROTO=LL arx run $host show NCCL_PROTO").out, "LL\n");
}

const std::string table_of_eight =
    "printf 'version,collective,ranks,max_bytes,algorithm,protocol,channels\\n1,all-reduce,4,1M,tree,ll,1\\n"
    "1,all-gather,any,any,ring,simple,8\\n' >t.csv; export ARX_TUNER_TABLE=t.csv; ";
const std::string show_channels = " $host show NCCL_MIN_NCHANNELS show NCCL_MAX_NCHANNELS";

// By itself it makes two.
TEST_F(Command, RunGivesNcclFourChannelsWhereItDoesTheSums) {
  EXPECT_EQ(output("arx run --plugins-only" + show_channels), "4\n4\n");
  EXPECT_EQ(output("ARX_TUNER_CHANNELS=2 arx run --plugins-only" + show_channels), "2\n2\n");
  EXPECT_EQ(output("NCCL_MAX_NCHANNELS=1 arx run --plugins-only" + show_channels), "1\n1\n");
  EXPECT_EQ(output("arx run --plugins-only --tuner invariant" + show_channels), "(unset)\n1\n");
  EXPECT_EQ(output("arx run" + show_channels), "(unset)\n4\n");
}

TEST_F(Command, RunGivesATableTheChannelsThatItAsksFor) {
  EXPECT_EQ(output(table_of_eight + "arx run" + show_channels), "8\n8\n");
  EXPECT_EQ(output(table_of_eight + "arx run --plugins-only --tuner off" + show_channels), "8\n8\n");
  EXPECT_EQ(output(table_of_eight + "ARX_TUNER_CHANNELS=10 arx run" + show_channels), "8\n10\n");
  EXPECT_EQ(output(table_of_eight + "NCCL_MIN_NCHANNELS=12 NCCL_MAX_NCHANNELS=12 arx run" + show_channels),
            "12\n12\n");
  EXPECT_EQ(output(table_of_eight + "sed -i 's/,[18]$/,auto/' t.csv; arx run" + show_channels),
            "(unset)\n4\n");
}

TEST_F(Command, RunSaysWhatKeepsATableFromItsChannels) {
  const Outcome capped = shell(table_of_eight + "NCCL_MAX_NCHANNELS=4 arx run" + show_channels),
                invariant = shell(table_of_eight + "arx run --tuner invariant" + show_channels);
  EXPECT_EQ(capped.out, "4\n4\n");
  EXPECT_SAYS(capped.err, "asks for 8 channels and gets 4, because of NCCL_MAX_NCHANNELS");
  EXPECT_EQ(invariant.out, "(unset)\n1\n");
  EXPECT_SAYS(invariant.err, "asks for 8 channels and gets 1, because of the invariant mode");
  EXPECT_SAYS(shell(table_of_eight + "eval \"$(arx env)\"; arx run --tuner invariant $host").err,
              "NCCL_MIN_NCHANNELS=8 is kept");
}

TEST_F(Command, EnvGivesWorkersTheTableAndItsChannels) {
  const std::string printed = output(table_of_eight + "arx env --format docker");
  EXPECT_SAYS(printed, "ARX_TUNER_TABLE=" + (scratch / "t.csv\n").string());
  EXPECT_SAYS(printed, "NCCL_MAX_NCHANNELS=8\nNCCL_MIN_NCHANNELS=8\n");
  EXPECT_EQ(output(table_of_eight +
                   "ARX_TUNER_TABLE=t.csv@cb748e25 arx env >vars; unset ARX_TUNER_TABLE; . ./vars; cd /; "
                   "arx run $host show ARX_TUNER_TABLE show NCCL_MAX_NCHANNELS"),
            (scratch / "t.csv@cb748e25\n8\n").string());
}

TEST_F(Command, ATableThatCannotBeReadHereIsAWarningAndIsPassedOn) {
  const std::pair<std::string, std::string> faults[] = {
      {"mv t.csv u.csv; ", "ARX_TUNER_TABLE: cannot open t.csv"},
      {"sed -i s/tree/bush/ t.csv; ", "t.csv, line 2: algorithm is \"bush\""},
      {"ARX_TUNER_TABLE=t.csv@00000000 ", "copy the same table to every box"}};
  for (const char *command : {"arx run env", "arx env --format docker --lib-dir /opt/arx/lib"}) {
    for (const auto &[fault, words] : faults) {
      const Outcome outcome = shell(std::string(table_of_eight).append(fault).append(command));
      EXPECT_EQ(outcome.status, 0);
      EXPECT_SAYS(outcome.err, words);
      EXPECT_SAYS(outcome.out, "ARX_TUNER_TABLE=t.csv");
      EXPECT_SAYS(outcome.out, "NCCL_MAX_NCHANNELS=4\n");
    }
  }
}

TEST_F(Command, RunSaysWhenTheUsersProtocolsAllowLl128) {
  for (const std::string allows : {"Simple,LL128", "ll128", "^LL", "'^LL128;allreduce:LL128'"})
    EXPECT_SAYS(shell("NCCL_PROTO=" + allows + " arx run true").err, "allows LL128");
  for (const std::string safe : {"Simple,LL", "^LL128", "allreduce:Simple", "'LL;allreduce:Simple'", ""})
    EXPECT_EQ(shell("NCCL_PROTO=" + safe + " arx run true").err, "");
  EXPECT_SAYS(shell("NCCL_LL128_C2C=1 arx run true").err, "allows LL128");
  EXPECT_EQ(output("arx run $host show NCCL_PROTO show NCCL_LL128_C2C"), "(unset)\n0\n");
}

TEST_F(Command, RunRefusesABadListOfCoresAPartOfANameAndAnOddNumber) {
  expect_failure("ARX_PROGRESS_CORES=fast arx run true", 2, "ARX_PROGRESS_CORES is \"fast\"");
  for (const char *start : {"--s", "--stric", "--hel"})
    expect_failure(std::string("arx run ") + start + " true", 2, "does not take");
  for (const char *number : {"4.0E0", "4.0", "+4", "' 4'", "4K", "-18446744073709551612"})
    expect_failure(std::string("arx run --boxes ") + number + " true", 2, "give a whole number");
}

TEST_F(Command, SettingsShowsTheValuesInForce) {
  const std::string table = output("ARX_JOB=' \"llama\" ' arx settings");
  EXPECT_SAYS(table, "ARX_JOB=llama  (set; text)");
  EXPECT_SAYS(table, "ARX_LOG=notice  (default; off, warn, notice, info)");
  expect_failure("arx settings >/dev/full", 1, "cannot write the output: No space");
  expect_failure("ARX_TIMEOUT_S=soon arx settings", 2, "ARX_TIMEOUT_S is \"soon\"");
  expect_failure("ARX_STRICK=1 arx settings", 0, "did you mean ARX_STRICT");
}

TEST_F(Command, TheManualsPageOfSettingsIsUpToDate) {
  EXPECT_EQ(read(SOURCE_ROOT "/docs/settings.md"), output("arx settings --markdown"))
      << "run: arx settings --markdown > docs/settings.md";
}

TEST_F(Command, BenchBecomesTheProgramBesideIt) {
  expect_failure("arx bench", 127, "install a build with CUDA");
  EXPECT_EQ(output("cp $host \"$bin/arx-bench\"; ln -s \"$bin/arx\" link; X=7 ./link bench show X"), "7\n");
  EXPECT_EQ(output("LD_PRELOAD=libm.so.6 arx run ./link bench show LD_PRELOAD"), "libm.so.6\n");
}

}  // namespace
