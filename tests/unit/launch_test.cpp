#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "launch/mpirun_line.hpp"
#include "launch/outcome.hpp"
#include "launch/slurm.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Hosts, AreReadFromAList) {
  EXPECT_EQ(parse_hosts("a:2, b.example.org,10.0.0.3:1,"),
            (HostList{{"a", 2}, {"b.example.org", {}}, {"10.0.0.3", 1}}));
  EXPECT_EQ(parse_hosts("a,b,a"), (HostList{{"a", 2}, {"b", 1}}));
  expect_refusal([] { parse_hosts("a:two"); }, "'two'");
  expect_refusal([] { parse_hosts("a b"); }, "'a b' is not a host");
  expect_refusal([] { parse_hosts("-v"); }, "'-v' is not a host");
  expect_refusal([] { parse_hosts("me@a"); }, "~/.ssh/config");
  expect_refusal([] { parse_hosts("a:0"); }, "names no host");
}

TEST(Hosts, AreReadFromAFileAsUsersSaveIt) {
  for (const char* const text :
       {"a slots=2\nb slots=1\n", "\xEF\xBB\xBF# ours\r\na\tslots=2 # new\r\n\r\n  b slots = 1", "a:2\rb:1\r",
        "a\na\nb\n", "a slots=2 max_slots=8\nb max-slots=1\n", "a SLOTS=2\nb cpu=1\n"}) {
    EXPECT_EQ(parse_hostfile(text, "f"), (HostList{{"a", 2}, {"b", 1}})) << text;
  }
}

TEST(Hosts, ABadFileIsRefusedByLine) {
  expect_refusal([] { parse_hostfile("a\r\nb slot=2\r\n", "f"); }, "f, line 2: a host's setting cannot be 'slot'");
  expect_refusal([] { parse_hostfile("a slots=\n", "f"); }, "f, line 1: a count of slots");
  expect_refusal([] { parse_hostfile("a slots=99999999999\n", "f"); }, "too many");
  expect_refusal([] { parse_hostfile("# none\n", "f"); }, "f names no host");
  expect_refusal(
      [] {
        parse_hostfile(std::string_view("\xFF\xFE"
                                        "a\0",
                                        4),
                       "f");
      },
      "UTF-16");
  const ScratchFolder folder;
  expect_refusal([&] { read_hostfile(folder / "none"); }, "No such file");
  expect_refusal([&] { read_hostfile(folder / "."); }, "Is a directory");
}

TEST(Hosts, FillStatedSlotsAndShareTheRest) {
  EXPECT_EQ(place_ranks(parse_hosts("a:2,z:0,b:2,c:2"), 3), (HostList{{"a", 2}, {"b", 1}}));
  EXPECT_EQ(place_ranks(parse_hosts("a,b:1,c"), 6), (HostList{{"a", 3}, {"b", 1}, {"c", 2}}));
  EXPECT_EQ(place_ranks({}, 3), HostList{});
  expect_refusal([] { place_ranks(parse_hosts("a:2,b:1"), 4); }, "-n is 4, but the hosts have 3 slots");
}

TEST(Hosts, ComeFromSlurm) {
  EXPECT_EQ(slurm_hosts("n[09-10,7],gpu1", "2(x3),1", 7), (HostList{{"n09", 2}, {"n10", 2}, {"n7", 2}, {"gpu1", 1}}));
  EXPECT_EQ(slurm_hosts("r[1-2]n[3]-ib", "1(x2)", 8), (HostList{{"r1n3-ib", {}}, {"r2n3-ib", {}}}));
  EXPECT_EQ(slurm_hosts("", "", 2), HostList{});
  expect_refusal([] { slurm_hosts("n[1-", "", 2); }, "SLURM_JOB_NODELIST");
}

TEST(MpirunLine, HasSoundSettings) {
  const Plan plan{
      "/bin/mpirun", {"--tag"}, {"/p", "a b"}, {{"NCCL_DEBUG", "x y"}, {"HOME", "/"}, {"LD_LIBRARY_PATH", "/l"}}};
  const Invocation call = mpirun_line(plan, {{"a", 2}, {"b", 1}}, 3);
  EXPECT_THAT(call.words,
              ElementsAre("/bin/mpirun", "-n", "3", "--host", "a:2,b:1", "--oversubscribe", "--map-by", "slot",
                          "--bind-to", "none", "-x", "LD_LIBRARY_PATH", "-x", "NCCL_DEBUG", "--tag", "/p", "a b"));
  EXPECT_EQ(call.environment.at("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1");
  expect_refusal([] { mpirun_line({.command = {"/p", ":"}}, {}, 1); }, "lone ':'");
}

TEST(MpirunLine, BindsEachRankToItsNumaNode) {
  EXPECT_THAT(mpirun_line({.mpirun = "mpirun", .binds_to_numa_nodes = true}, {}, 2).words,
              ElementsAre("mpirun", "-n", "2", "--oversubscribe", "--map-by", "numa", "--bind-to", "numa"));
}

TEST(MpirunLine, LeavesTheChoiceOfGpusToSlurm) {
  Plan plan{.environment = {{"CUDA_VISIBLE_DEVICES", "2,3"}}};
  EXPECT_THAT(mpirun_line(plan, {}, 1).words, Contains("CUDA_VISIBLE_DEVICES"));
  plan.environment["SLURM_JOB_ID"] = "7";
  EXPECT_THAT(mpirun_line(plan, {}, 1).words, Not(Contains("CUDA_VISIBLE_DEVICES")));
}

TEST(MpirunLine, YieldsToTheUsersSettings) {
  const Plan plan{
      .mpirun_arguments = {"--map-by", "slot:PE=2"},
      .environment = {
          {"OMP_NUM_THREADS", "2"}, {"OMPI_MCA_mca_base_env_list", "A"}, {"OMPI_MCA_plm_rsh_no_tree_spawn", "0"}}};
  const Invocation call = mpirun_line(plan, {}, 1);
  EXPECT_THAT(call.words, Not(Contains("--bind-to")));
  EXPECT_THAT(call.words, Not(Contains("-x")));
  EXPECT_EQ(call.environment.at("OMPI_MCA_mca_base_env_list"), "A;OMP_NUM_THREADS");
  EXPECT_EQ(call.environment.at("OMPI_MCA_plm_rsh_no_tree_spawn"), "0");
}

TEST(Transcript, FindsItsLinesHoweverTheOutputIsCut) {
  const std::string output =
      "bar 5%@w:alive 1 2.5 b\n me@a\n@w:{\"exit_@w:alive 0 2.5 a\ncode\":3}\nnoise\nlockstep: disk "
      "full\n@w:{\"exit_code\":1}\n";
  for (std::size_t piece = 1; piece <= output.size(); ++piece) {
    Transcript transcript("@w:");
    std::string shown;
    for (std::size_t start = 0; start < output.size(); start += piece)
      shown += transcript.read(output.substr(start, piece));
    EXPECT_EQ(shown, "bar 5% me@a\nlockstep: disk full\n");
    EXPECT_EQ(transcript.heard().exit_code(), 3);
    EXPECT_EQ(transcript.heard().timeout_seconds, 2.5);
    EXPECT_EQ(transcript.heard().host_of_rank, (std::map<int, std::string>{{0, "a"}, {1, "b"}}));
  }
  EXPECT_EQ(Transcript("@w:").read("\rbar 5%"), "\rbar 5%");
}

const Ending kExitedWith1{.mpirun_status = 1 << 8};
const std::string kStarted = "@w:alive 0 30 a\n@w:alive 1 30 b\n";

Outcome outcome_after(const std::string& output, const Ending& ending) {
  Transcript transcript("@w:");
  transcript.read(output);
  return outcome_of(transcript.heard(), ending, {{"a", 1}, {"b", 1}}, 2);
}

// Such as "3 silent 1@b".
std::string gist(const std::string& output, const Ending& ending) {
  const Outcome outcome = outcome_after(output, ending);
  const Json& failure = outcome.result.at("failure");
  std::string text = std::to_string(outcome.exit_code());
  if (failure.is_null()) return text;
  text += fmt::format(" {}", failure.at("kind").get<std::string>());
  for (const Json& culprit : failure.at("culprits")) {
    text += fmt::format(" {}@{}", culprit.at("rank").dump(), culprit.at("host").get<std::string>());
  }
  return text;
}

TEST(Outcome, IsTheRanksOwnWhateverBecomesOfMpirun) {
  const Outcome failed = outcome_after("@w:{\"exit_code\":5,\"new\":[1]}\n", {.mpirun_status = SIGSEGV});
  EXPECT_EQ(json_line(failed.result), "{\"exit_code\":5,\"new\":[1]}");
  EXPECT_EQ(failed.message, "");
  const Outcome succeeded = outcome_after("@w:{\"exit_code\":0}\n", kExitedWith1);
  EXPECT_EQ(succeeded.exit_code(), 0);
  EXPECT_THAT(succeeded.message, HasSubstr("mpirun exited with 1"));
}

TEST(Outcome, NeedsMoreThanMpirunsZero) {
  EXPECT_EQ(gist("", {}), "3 absent");
  EXPECT_EQ(gist(kStarted, {}), "3 silent");
  EXPECT_EQ(gist(kStarted + "@w:finished\n", {}), "0");
  EXPECT_EQ(gist(kStarted + "@w:finished\n", kExitedWith1), "1 internal");
}

TEST(Outcome, TakesTheCulpritFromMpirunsWords) {
  const std::string killed = "prterun noticed that process rank 1 with PID 7 on node b exited on\nsignal 9 (Killed).";
  EXPECT_EQ(gist(kStarted + killed, kExitedWith1), "3 silent 1@b");
  EXPECT_THAT(outcome_after(kStarted + killed, kExitedWith1).message, HasSubstr("rank 1 on b died of SIGKILL"));
  EXPECT_EQ(gist("  Process name: [[52,1],1]\n  Exit code: 7", kExitedWith1), "3 absent 1@b");
  EXPECT_EQ(gist("  Process name: [prterun-a-9@1,0]\n", kExitedWith1), "3 absent 0@a");
  EXPECT_EQ(gist("ssh: connect to host b port 22: No route to host\n", kExitedWith1), "3 absent 1@b");
  EXPECT_EQ(gist("Executable: /p\nNode: b\n", kExitedWith1), "2 input 1@b");
  EXPECT_EQ(gist(kStarted + "HNP daemon : [[5,0],0] on node a\nRemote daemon: [[5,0],1] on node b\n", kExitedWith1),
            "3 silent 1@b");
}

TEST(Outcome, OfSilenceDependsOnHowFarTheJobCame) {
  const Ending timeout{.cause = Ending::Cause::timed_out, .seconds = 9, .hosts_being_called = {"b"}};
  EXPECT_EQ(gist("", timeout), "3 absent 1@b");
  EXPECT_EQ(gist(kStarted, timeout), "3 silent 0@a");
  EXPECT_EQ(gist(kStarted + "@w:finished\n", timeout), "3 stalled");
}

}  // namespace
}  // namespace lockstep
