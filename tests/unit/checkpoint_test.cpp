#include <fmt/format.h>
#include <gmock/gmock.h>

#include <bit>

#include "checkpoint/checkpoint_file.hpp"
#include "core/tfrecord.hpp"
#include "exchange/sum_tree.hpp"
#include "launch/roster.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const std::vector<Parameter> kParameters{{"0.weight", {2, 3}, {0, 6}}, {"0.bias", {2}, {16, 18}}};
const std::vector<std::string> kBuffers{"", "exp_avg"};
const RunPosition kPosition{7, 70, 1, 20, 0.1};

std::vector<float> buffer_values(std::size_t buffer) {
  std::vector<float> flat(32);
  for (const Parameter& parameter : kParameters) {
    for (std::size_t i = parameter.range.begin; i < parameter.range.end; ++i)
      flat[i] = static_cast<float>(i + 100 * buffer);
  }
  return flat;
}

Buffer sealed(std::size_t floats_at_a_time) {
  const ModelDescription model{"2", 3, {Loss::mse, 2}};
  CheckpointDraft draft({model, kParameters, kBuffers, {{"--lr", "1"}}}, kPosition);
  for (std::size_t buffer = 0; buffer < kBuffers.size(); ++buffer) {
    const std::vector<float> flat = buffer_values(buffer);
    for (std::size_t first = 0; first < flat.size(); first += floats_at_a_time) {
      draft.fill(buffer, first, std::span(flat).subspan(first, std::min(floats_at_a_time, flat.size() - first)));
    }
  }
  return std::move(draft).seal();
}

TEST(Checkpoint, HoldsWhatWasFilledInRunsOfAnyLength) {
  for (std::size_t length = 1; length <= 32; ++length) {
    const Checkpoint checkpoint("file", sealed(length));
    EXPECT_EQ(checkpoint.position(), kPosition);
    EXPECT_EQ(checkpoint.settings(), (Settings{{"--lr", "1"}}));
    for (std::size_t buffer = 0; buffer < kBuffers.size(); ++buffer) {
      std::vector<float> flat(32);
      checkpoint.read_buffer(kBuffers[buffer], kParameters, flat);
      EXPECT_EQ(flat, buffer_values(buffer));
    }
  }
}

TEST(Checkpoint, EveryCutAndEveryFlippedBitIsCaught) {
  const Buffer file = sealed(32);
  const std::span<std::byte> bytes = file.as<std::byte>();
  ASSERT_TRUE(has_sound_checksum(bytes));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    ASSERT_FALSE(has_sound_checksum(bytes.first(at))) << at;
    for (int bit = 0; bit < 8; ++bit) {
      bytes[at] ^= std::byte{1} << bit;
      ASSERT_FALSE(has_sound_checksum(bytes)) << at;
      bytes[at] ^= std::byte{1} << bit;
    }
  }
}

TEST(Checkpoint, ALaterVersionIsRefusedByName) {
  Buffer file = sealed(32);
  const std::string_view text(file.as<char>().data(), file.as<char>().size());
  constexpr std::string_view kVersion = R"({\"version\":1,\"steps)";
  file.as<char>()[text.find(kVersion) + kVersion.find('1')] = '3';
  expect_refusal([&] { Checkpoint("file", std::move(file)); }, "version 3");
}

TEST(TfRecord, MasksTheStandardCrc32c) {
  EXPECT_EQ(masked_crc32c("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);
}

// Terms are added as text, which shows the order.
std::string add_as_text(Range node, const std::vector<Range>& terms, std::vector<std::string> texts) {
  for (const auto [target, source] : additions_for(node, terms)) {
    texts[target] = fmt::format("({}+{})", texts[target], texts[source]);
  }
  return texts[std::ranges::find(terms, node.begin, &Range::begin) - terms.begin()];
}

std::string sum_on_ranks(std::size_t pieces, std::size_t ranks) {
  std::vector<Range> leaves;
  std::vector<std::string> names;
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    leaves.push_back({piece, piece + 1});
    names.push_back(std::to_string(piece));
  }
  std::vector<Range> nodes;
  std::vector<std::string> sums;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    for (const Range node : nodes_covering(part_of({0, pieces}, rank, ranks), pieces)) {
      nodes.push_back(node);
      sums.push_back(add_as_text(node, leaves, names));
    }
  }
  return add_as_text({0, pieces}, nodes, sums);
}

TEST(SumTree, AddsInOneOrderOnAnyNumberOfRanks) {
  EXPECT_EQ(sum_on_ranks(5, 1), "(((0+1)+2)+(3+4))");
  for (std::size_t pieces = 1; pieces <= 20; ++pieces) {
    for (std::size_t ranks = 2; ranks <= 22; ++ranks) ASSERT_EQ(sum_on_ranks(pieces, ranks), sum_on_ranks(pieces, 1));
  }
}

TEST(Roster, FindsACulpritsHostByNameOrElseByPlace) {
  const Roster roster({{"a.site", 2}, {"10.0.0.2", 2}, {"spare", 2}}, 4, 1);
  EXPECT_THAT(roster.suspects(std::array{Culprit{3, "a"}}), ElementsAre("a.site"));
  EXPECT_THAT(roster.suspects(std::array{Culprit{2, "b"}}), ElementsAre("10.0.0.2"));
  EXPECT_THAT(roster.suspects({}), ElementsAre("10.0.0.2", "a.site"));
}

TEST(Roster, UsesIdleSlotsBeforeItShrinks) {
  Roster roster({{"a", 2}, {"b", 2}, {"spare", 1}}, 4, 3);
  EXPECT_THAT(roster.account_for({}, {"b"}), ElementsAre("b cannot be reached"));
  EXPECT_EQ(roster.ranks(), 3);
  EXPECT_FALSE(roster.is_too_small());
  roster.account_for({}, {"spare"});
  EXPECT_TRUE(roster.is_too_small());
}

TEST(Roster, LeavesOutAHostAtItsSecondFaultIfTheJobCanSpareIt) {
  Roster roster({{"a"}, {"b"}}, 4, 2);
  const std::array on_both{Culprit{0, "a"}, Culprit{1, "a"}, Culprit{2, "b"}};
  EXPECT_THAT(roster.account_for(on_both, {}), IsEmpty());
  EXPECT_THAT(roster.account_for(on_both, {}), ElementsAre("a was at fault twice"));
  EXPECT_EQ(roster.hosts(), (HostList{{"b", 2}}));
  EXPECT_EQ(roster.ranks(), 2);
}

}  // namespace
}  // namespace lockstep
