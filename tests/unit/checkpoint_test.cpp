#include <fmt/format.h>
#include <gmock/gmock.h>

#include <bit>
#include <fstream>

#include "checkpoint/checkpoint_file.hpp"
#include "core/hash.hpp"
#include "core/tfrecord.hpp"
#include "exchange/sum_tree.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const std::vector<Parameter> kParameters{{"0.weight", {2, 3}, {0, 6}}, {"0.bias", {2}, {16, 18}}};
const std::vector<std::string> kBuffers{"", "exp_avg"};
const RunPosition kPosition{7, 70, 1, 20, 0.1};

const ModelDescription kModel{"2", 3, {Loss::mse, 2}};
const CheckpointLayout kLayout{kModel, kParameters, kBuffers, {{"--lr", "1"}}};

Checkpoint with_header(const std::string& header) {
  return {"file", parse_safetensors_header(header.substr(sizeof(std::uint64_t)), "file")};
}

TEST(Checkpoint, AManifestSaysWhatAWholeFileDoes) {
  const std::vector<std::uint64_t> parts{1, 0xfedcba9876543210};
  const Checkpoint whole = with_header(whole_checkpoint_header(kLayout, kPosition));
  const Checkpoint sharded = with_header(manifest_header(kLayout, kPosition, parts));
  EXPECT_THAT(whole.parts(), IsEmpty());
  EXPECT_EQ(sharded.parts(), parts);
  for (const Checkpoint* const checkpoint : {&whole, &sharded}) {
    EXPECT_EQ(checkpoint->position(), kPosition);
    EXPECT_EQ(checkpoint->settings(), kLayout.settings);
    EXPECT_EQ(checkpoint->tensors().at(2).name, "lockstep.exp_avg.0.weight");
    EXPECT_THAT(checkpoint->tensors().at(2).shape, ElementsAre(2, 3));
  }
}

TEST(Checkpoint, EveryCutAndEveryFlippedBitIsCaught) {
  const ScratchFolder folder;
  RecordingMonitor monitor;
  std::string bytes = "the header and the values";
  const std::uint64_t checksum = hash_text(bytes);
  bytes.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  const auto checksum_in = [&](const std::string& contents) {
    std::ofstream(folder / "file", std::ios::binary) << contents;
    return checksum_if_sound(folder / "file", monitor);
  };
  ASSERT_EQ(checksum_in(bytes), checksum);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    ASSERT_FALSE(checksum_in(bytes.substr(0, at))) << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      ASSERT_FALSE(checksum_in(flipped)) << at;
    }
  }
}

TEST(Checkpoint, ALaterVersionIsRefusedByName) {
  std::string header = whole_checkpoint_header(kLayout, kPosition);
  constexpr std::string_view kVersion = R"({\"version\":1,\"steps)";
  header[header.find(kVersion) + kVersion.find('1')] = '9';
  expect_refusal([&] { with_header(header); }, "version 9");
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

}  // namespace
}  // namespace lockstep
