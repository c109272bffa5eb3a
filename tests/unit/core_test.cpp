#include <gtest/gtest.h>

#include <fstream>

#include "core/cgroup.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "kernels/random.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

TEST(Range, PartsTileTheWholeEvenly) {
  const RandomKey random{1};
  for (std::uint64_t trial = 0; trial < 2000; ++trial) {
    const RandomKey draw = random.fork(trial);
    const Range whole{draw.bits(0) % 50, 50 + draw.bits(1) % 300};
    const std::size_t parts = 1 + draw.bits(2) % 20;
    const std::size_t unit = 1 + draw.bits(3) % 17;
    std::size_t next = whole.begin;
    for (std::size_t index = 0; index < parts; ++index) {
      const Range part = part_of(whole, index, parts, unit);
      ASSERT_EQ(part.begin, next);
      ASSERT_LE(part.size(), round_up(ceil_div(whole.size(), parts), unit));
      ASSERT_TRUE(part.end == whole.end || part.size() % unit == 0);
      next = part.end;
    }
    ASSERT_EQ(next, whole.end);
  }
}

TEST(Text, ParsesWhatPeopleType) {
  EXPECT_EQ(parse_count(" +12 ", "n"), 12);
  EXPECT_EQ(parse_real("1E-3", "x"), 0.001);
  EXPECT_EQ(parse_real(".5", "x"), 0.5);
  EXPECT_EQ(parse_seconds("30", "t"), 30);
  EXPECT_EQ(parse_seconds("1.5 S", "t"), 1.5);
  EXPECT_EQ(parse_seconds("500ms", "t"), 0.5);
  EXPECT_EQ(parse_seconds("2m", "t"), 120);
}

TEST(Text, RefusesTheRestByName) {
  for (const char* text : {"", "-1", "1.5", "1,000", "12x", "99999999999999999999"}) {
    expect_refusal([&] { parse_count(text, "--steps"); }, "--steps");
  }
  for (const char* text : {"", "0,1", "nan", "inf", "1e999"}) expect_refusal([&] { parse_real(text, "--lr"); }, "--lr");
  for (const char* text : {"", "s", "-1s", "3d"}) expect_refusal([&] { parse_seconds(text, "--timeout"); }, "30s");
}

TEST(Text, FormatsForPeople) {
  EXPECT_EQ(format_count(60000, "row"), "60,000 rows");
  EXPECT_EQ(format_count(1, "rank"), "1 rank");
  EXPECT_EQ(format_count(2, "class"), "2 classes");
  EXPECT_EQ(format_bytes(47040000), "44.9 MiB");
  EXPECT_EQ(format_seconds(30), "30 s");
  EXPECT_EQ(format_seconds(200), "3 min 20 s");
}

TEST(Text, ShortTimesHaveNoExponent) {
  EXPECT_EQ(format_seconds(0.25), "0.25 s");
  EXPECT_EQ(format_seconds(0.002), "0.002 s");
  EXPECT_EQ(format_seconds(9e-5), "0 s");
}

TEST(Text, ParsesSizesAndQuotesBadOnesAsTyped) {
  EXPECT_EQ(parse_bytes("4096", "-b"), 4096);
  EXPECT_EQ(parse_bytes("8B", "-b"), 8);
  EXPECT_EQ(parse_bytes("1.5k", "-b"), 1536);
  EXPECT_EQ(parse_bytes(" 16 MiB", "-b"), 16 << 20);
  EXPECT_EQ(parse_bytes("4GB", "-b"), std::uint64_t{4} << 30);
  for (const std::string text : {"", "B", "M", "1TB", "-1K", "nan", "1e30"}) {
    expect_refusal([&] { parse_bytes(text, "-b"); }, "16M or 1G, not '" + text + "'");
  }
}

TEST(Text, ShortensLists) {
  EXPECT_EQ(format_ranks(std::array{3}), "rank 3");
  EXPECT_EQ(format_ranks(std::array{0, 1, 2, 5}), "ranks 0-2, 5");
  EXPECT_EQ(format_ranks(std::array{0, 2, 4, 6, 8, 10, 12, 13}), "ranks 0, 2, 4, 6, 8, 10 and 2 more");
  const std::vector<std::string> items{"a", "b", "c"};
  EXPECT_EQ(format_list(items, 3), "a, b, c");
  EXPECT_EQ(format_list(items, 2), "a, b and 1 more");
  EXPECT_EQ(format_hash(0xabc), "0000000000000abc");
}

TEST(Text, SuggestsOnlyNearNames) {
  constexpr auto kNames = std::to_array<std::string_view>({"relu", "gelu", "layernorm"});
  EXPECT_EQ(closest_name("gellu", kNames), "gelu");
  EXPECT_EQ(closest_name("layer", kNames), "layernorm");
  EXPECT_EQ(closest_name("conv", kNames), "");
  EXPECT_EQ(closest_name("", kNames), "");
}

TEST(Memory, BudgetCountsEarlierReservations) {
  MemoryBudget budget(1000);
  budget.reserve(600, "the data");
  expect_refusal([&] { budget.reserve(600, "the model"); }, "the model: that needs 600 B");
}

TEST(Memory, HostBuffersAreAlignedAndZero) {
  for (const std::size_t bytes : {std::size_t{4}, std::size_t{5} << 20}) {
    const Buffer buffer = allocate_host(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.floats().data()) % kCacheLineBytes, 0);
    EXPECT_EQ(std::ranges::count(buffer.floats(), 0.0F), bytes / 4);
  }
}

TEST(Cgroup, APathMayHoldColons) {
  const ScratchFolder root;
  root.write("membership", "0::/pod.slice:cri-containerd:7\n");
  root.write("pod.slice:cri-containerd:7/memory.max", "1000\n");
  EXPECT_EQ(read_cgroup_limits(root / "membership", root / "").memory_bytes, 1000);
}

TEST(Cgroup, TakesTheTightestLimitOfBothVersions) {
  const ScratchFolder root;
  root.write("membership", "0::/job/step\n3:cpu,cpuacct:/old\n");
  root.write("job/memory.max", "1000\n");
  root.write("job/step/memory.max", "max\n");
  root.write("job/step/cpu.max", "250000 100000\n");
  EXPECT_EQ(read_cgroup_limits(root / "membership", root / "").memory_bytes, 1000);
  EXPECT_EQ(read_cgroup_limits(root / "membership", root / "").cores, 2.5);
  root.write("cpu,cpuacct/old/cpu.cfs_quota_us", "100000\n");
  root.write("cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(read_cgroup_limits(root / "membership", root / "").cores, 1);
}

}  // namespace
}  // namespace lockstep
