#include "watch/verdict.hpp"

#include <gmock/gmock.h>

#include "cluster/activity.hpp"
#include "watch/mesh.hpp"
#include "watch/report.hpp"
#include "watch/straggler.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kRanks = 4096;
constexpr double kDeadline = 30;

RankState waiting_in(std::initializer_list<std::string_view> labels, std::uint64_t bytes = 0) {
  Activity activity;
  activity.end_start_up();
  for (const std::string_view label : labels) activity.begin_collective(label, bytes);
  activity.begin_wait();
  return {Attendance::joined, "host", 1,
          Reply{{.position = activity.position(), .idle_seconds = 31, .apart_seconds = 31}}};
}

class VerdictOn : public testing::Test {
 protected:
  Status& status(int rank) { return states_[rank].answer->status; }

  void silence(int rank, float seconds) {
    states_[rank].answer.reset();
    for (int link = 0; link < link_count(kRanks); ++link) {
      status(watcher_of(rank, link, kRanks)).silence_seconds[link] = seconds;
    }
  }

  Failure failure() const { return *result_of(states_, judge(states_, kDeadline).value()).failure; }
  std::vector<int> culprits() const { return judge(states_, kDeadline).value().culprits; }

  std::vector<RankState> states_{kRanks, waiting_in({"a", "b"})};
};

TEST_F(VerdictOn, RanksInOtherCollectivesBlamesTheFew) {
  states_[0] = waiting_in({"a", "c"});
  states_[77] = waiting_in({"a", "c", "d"});
  EXPECT_EQ(failure().kind, FailureKind::mismatch);
  EXPECT_EQ(failure().message,
            "the ranks are in different collectives: 'c' on ranks 0, 77, 'b' on ranks 1-76, 78-4095");
  EXPECT_THAT(culprits(), ElementsAre(0, 77));
}

TEST_F(VerdictOn, OtherSizesComesBeforeTheErrorThatTheyCause) {
  states_[9] = waiting_in({"a", "b"}, 8);
  status(10).fate = Fate::echoed;
  EXPECT_THAT(failure().message, HasSubstr("'a' of 8 bytes on rank 9"));
  EXPECT_THAT(culprits(), ElementsAre(9));
}

TEST_F(VerdictOn, RanksThatFinishedBlamesThemHoweverMany) {
  for (int rank = 1; rank < kRanks; ++rank) states_[rank] = waiting_in({"a", kEndOfJob});
  EXPECT_EQ(failure().kind, FailureKind::absent);
  EXPECT_EQ(failure().collective, "b");
  EXPECT_EQ(culprits().size(), kRanks - 1);
}

TEST_F(VerdictOn, ARankThatIsOnlyBehindIsNoMismatch) {
  states_[5] = waiting_in({"a"});
  EXPECT_EQ(failure().kind, FailureKind::network);
  EXPECT_THAT(culprits(), testing::IsEmpty());
  EXPECT_THAT(failure().message, testing::HasSubstr("rank 5 on"));
}

TEST_F(VerdictOn, OneAdvancingRankIsNone) {
  status(100).position.waiting = false;
  status(100).idle_seconds = 1;
  EXPECT_FALSE(judge(states_, kDeadline));
}

TEST_F(VerdictOn, AShortSilenceIsNeitherSilentNorTheNetwork) {
  silence(3, 29);
  EXPECT_FALSE(judge(states_, kDeadline));
  EXPECT_THAT(judge(states_, kDeadline / 3).value().culprits, ElementsAre(3));
}

TEST_F(VerdictOn, ASilentRankThatStillDoesItsPartIsNone) {
  silence(3, 100);
  status(4).apart_seconds = 0;
  EXPECT_FALSE(judge(states_, kDeadline));
}

TEST_F(VerdictOn, AnErrorFromMpiBlamesTheRankThatDied) {
  status(8).fate = Fate::echoed;
  EXPECT_EQ(failure().kind, FailureKind::internal);
  silence(2000, 0);
  EXPECT_EQ(failure().kind, FailureKind::silent);
  EXPECT_THAT(culprits(), ElementsAre(2000));
}

TEST_F(VerdictOn, AnErrorNamesItsRanksUnlessAllHaveIt) {
  const auto fail = [&](int rank) {
    status(rank).fate = Fate::failed;
    status(rank).kind = FailureKind::input;
    states_[rank].answer->message = "no such file";
  };
  fail(7);
  EXPECT_EQ(failure().message, "rank 7 on host: no such file");
  for (int rank = 0; rank < kRanks; ++rank) fail(rank);
  EXPECT_EQ(write_report(states_, judge(states_, kDeadline).value()), "error: no such file");
}

TEST_F(VerdictOn, AMissingRankNamesItsHostOnlyWithARollCall) {
  silence(1, kNeverHeard);
  states_[1] = {Attendance::missing, "far"};
  EXPECT_EQ(failure().message, "rank 1 on far did not join in 31 s");
  states_[1] = {};
  EXPECT_EQ(failure().kind, FailureKind::absent);
  EXPECT_THAT(culprits(), IsEmpty());
}

TEST_F(VerdictOn, RanksInAsManyStatesIsStillShort) {
  for (int rank = 0; rank < kRanks; ++rank) {
    states_[rank].host = "host" + std::to_string(rank);
    status(rank).position.phase.assign("reading part " + std::to_string(rank));
    status(rank).position.waiting = rank % 2 == 0;
  }
  const std::string report = write_report(states_, judge(states_, kDeadline).value());
  EXPECT_THAT(report, HasSubstr("and 4,088 ranks in other states"));
  EXPECT_LT(report.size(), 2000);
}

TEST(Straggler, IsTheRankThatWaitedFarLessThanMost) {
  EXPECT_EQ(find_straggler(std::array{9.0, 2.0, 8.0}, 20).value().rank, 1);
  EXPECT_EQ(find_straggler(std::array{9.0, 2.0, 8.0}, 20).value().seconds, 6);
  EXPECT_FALSE(find_straggler(std::array{9.0, 2.0, 8.0}, 100));
  EXPECT_FALSE(find_straggler(std::array{0.0, 0.9}, 1));
  EXPECT_FALSE(find_straggler(std::array{0.0}, 10));
}

const Interface kDocker{"docker0", 0xac110001, 0xffff0000};
Interface ethernet(std::uint32_t address) { return {"eth0", address, 0xffffff00}; }

TEST(Interfaces, AreDuplicatesOnlyBetweenRealHosts) {
  const HostInterfaces first{"a", {ethernet(0x0a000001), kDocker}};
  const HostInterfaces second{"b", {ethernet(0x0a000002), kDocker}};
  EXPECT_THAT(duplicate_addresses(std::array{first, first, second}), ElementsAre(kDocker.address));
  EXPECT_THAT(duplicate_addresses(std::array{first, first, HostInterfaces{"container", first.interfaces}}), IsEmpty());
}

TEST(Interfaces, APeerIsReachedOnASharedSubnetIfThereIsOne) {
  const HostInterfaces own{"a", {ethernet(0x0a000001), kDocker}};
  EXPECT_THAT(addresses_to_reach({"b", {ethernet(0x0b000002), ethernet(0x0a000002), kDocker}}, own),
              ElementsAre(0x0a000002));
  EXPECT_THAT(addresses_to_reach({"b", {ethernet(0x0b000002), kDocker}}, own), ElementsAre(0x0b000002));
  EXPECT_THAT(addresses_to_reach(own, own), ElementsAre(0x7f000001));
}

TEST(Mesh, AdmitsOnlyASenderThatKnowsTheToken) {
  Mesh sender(2, /*one_host=*/true);
  Mesh stranger(2, /*one_host=*/true);
  Mesh receiver(2, /*one_host=*/true);
  Contact contact = parse_contact(to_text(receiver.own_contact())).value();
  sender.introduce(1, contact);
  ++contact.token[1];
  stranger.introduce(1, contact);

  EXPECT_TRUE(stranger.send(1, {Subject::release, 0, 3}));
  EXPECT_FALSE(receiver.receive());
  EXPECT_TRUE(sender.send(1, {Subject::answer, 0, 5, 0, Reply{{.idle_seconds = 2}, "why", "where"}}));
  const Reply reply = receiver.receive().value().reply.value();
  EXPECT_EQ(std::tie(reply.status.idle_seconds, reply.message, reply.stack), std::tuple(2, "why", "where"));

  EXPECT_FALSE(receiver.send(0, {Subject::noted, 1})) << "it was never introduced";
  EXPECT_EQ(sender.receive().value().subject, Subject::noted);
}

TEST(Mesh, DropsAReplyThatNamesNoRankOfTheJob) {
  Mesh sender(2, /*one_host=*/true);
  Mesh receiver(2, /*one_host=*/true);
  sender.introduce(1, receiver.own_contact());
  Reply reply;
  for (const int rank : {-1, 2, 1}) {
    reply.status.unreached[0] = {rank, 5};
    EXPECT_TRUE(sender.send(1, {Subject::answer, 0, 5, 0, reply}));
    EXPECT_EQ(receiver.receive().has_value(), rank == 1);
  }
}

}  // namespace
}  // namespace lockstep
