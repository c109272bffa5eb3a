#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "core/sparse_rows.hpp"
#include "data/open_dataset.hpp"
#include "support/files.hpp"

namespace lockstep {
namespace {

class Libsvm : public testing::Test {
 protected:
  std::unique_ptr<Dataset> open(std::string_view text, DataSource source = {}, double memory_bytes = 1e9) {
    source.data = folder_.write("a.svm", text);
    MemoryBudget memory(memory_bytes);
    return open_dataset(source, memory, monitor_);
  }

  void expect_refused(std::string_view text, std::string_view words, const DataSource& source = {}) {
    expect_refusal([&] { open(text, source); }, words);
  }

  ScratchFolder folder_;
  RecordingMonitor monitor_;
};

struct Table {
  std::vector<float> features;
  std::vector<double> labels;

  bool operator==(const Table&) const = default;
};

// Also checks that the sparse form says the same.
Table table_of(const Dataset& data) {
  const std::size_t width = data.schema().features;
  std::vector<RowId> ids(data.rows());
  std::iota(ids.begin(), ids.end(), 0);
  Table table{std::vector<float>(ids.size() * width, 9), std::vector<double>(ids.size() * data.schema().label_columns)};
  data.gather(ids, table.features);
  data.gather_labels(ids, table.labels);
  SparseRows sparse;
  data.gather_sparse(ids, sparse);
  for (const RowId id : ids) {
    std::vector<SparseEntry> expected;
    for (std::uint32_t feature = 0; feature < width; ++feature) {
      if (const float value = table.features[id * width + feature]; value != 0) expected.push_back({feature, value});
    }
    EXPECT_TRUE(std::ranges::equal(sparse.row(id), expected)) << "row " << id;
  }
  return table;
}

constexpr std::size_t kWidth = 12;

Table random_table(std::size_t rows, RandomKey key) {
  Table table;
  for (std::size_t at = 0; at < rows * kWidth; ++at) {
    const bool is_set = at == 0 || at == kWidth - 1 || key.fork(0).uniform(at) < 0.3F;
    table.features.push_back(is_set ? 200 * key.fork(1).uniform(at) - 100 : 0);
  }
  for (std::size_t row = 0; row < rows; ++row)
    table.labels.push_back(static_cast<double>(key.fork(2).bits(row) % 3) - 1);
  return table;
}

// In a style that the key picks.
std::string text_of(const Table& table, RandomKey key) {
  std::uint64_t draws = 0;
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return choices.begin()[key.bits(draws++) % choices.size()];
  };
  const std::size_t first_index = key.bits(draws++) % 2;
  std::string text = pick({"", "\xef\xbb\xbf"});
  for (std::size_t row = 0; row < table.labels.size(); ++row) {
    text += row == 0 ? "" : pick({"\n", "\r\n", "\r", "\n\n", "\n# 1 2:3\n", " \t\r\n", " # a:b\n"});
    text += fmt::format(fmt::runtime(pick({"{}", "{:+}", " {:.1f}"})), table.labels[row]) + pick({"", " qid:7"});
    const std::size_t start = key.bits(draws++) % kWidth;
    for (std::size_t i = 0; i < kWidth; ++i) {
      const std::size_t feature = (start + 5 * i) % kWidth;
      const float value = table.features[row * kWidth + feature];
      if (value == 0 && key.bits(draws++) % 8 != 0) continue;
      text += fmt::format("{}{}:", pick({" ", "\t", "  "}), feature + first_index);
      text += fmt::format(fmt::runtime(pick({"{}", "{:+}", "{:.9E}"})), double{value});
    }
  }
  text += pick({"", "\n", "\r\n"});
  return key.bits(draws) % 4 == 0 ? gzipped(text) : text;
}

TEST_F(Libsvm, AnyTableInAnyStyleComesBack) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Table table = random_table(seed < 3 ? 9000 : 1 + seed % 20, RandomKey{seed});  // Some take several reads.
    EXPECT_TRUE(table_of(*open(text_of(table, RandomKey{seed}.fork(9)))) == table) << "seed " << seed;
  }
}

TEST_F(Libsvm, ADamagedFileIsReadOrRefusedByName) {
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    const std::string text = text_of(random_table(4, RandomKey{seed}), RandomKey{seed}.fork(9));
    const std::string damaged = mutated(text, text.size(), RandomKey{seed}.fork(10));
    refused += refuses_naming("a.svm", [&] { table_of(*open(damaged, {.read{.features = 100}})); }) ? 1 : 0;
  }
  EXPECT_GT(refused, 300);
  EXPECT_LT(refused, 1000);
}

TEST_F(Libsvm, AFaultIsPlacedByLineAndColumn) {
  expect_refused("1 1:1\r\n\r\n0 2:x", "a.svm, line 3, column 5: the value of index 2 is 'x'");
  expect_refused("1 1:0,5", "line 1, column 5: the value of index 1 is '0,5'");
  for (const std::string value : {"", "nan", "inf", "1e39", "+-1", "1:2"})
    expect_refused("1 1:" + value, "is '" + value);
  expect_refused("1 7:1 3:1 7:0", "line 1, column 11: index 7 is in this row twice, first at column 3");
  expect_refused("# c\n3:1", "line 2, column 1: the line starts with '3:1', and not with a label");
  expect_refused("1,2 3:1", "column 1: the label is '1,2'");
  for (const std::string word : {"3", "-3:1", ":1", "1.5:1", "a:1"})
    expect_refused("1 " + word, word + "' is not a feature");
  expect_refused("1 \x1b[2J", "'\\x1b[2J'");
  expect_refused(
      "\xff\xfe"
      "1",
      "UTF-16");
  expect_refused("# nothing\n", "a.svm has no rows");
  expect_refused("1\n0\n", "has a feature");
}

TEST_F(Libsvm, Limits) {
  EXPECT_EQ(open("1 2147483647:1")->schema().features, 2147483647);
  expect_refused("1 2147483648:1", "above the limit of 2,147,483,647");
  expect_refused("1 99999999999999999999999:1", "above the limit");
  expect_refused("1 1:1\n" + std::string((64 << 20) + 1, ' '), "line 2, column 1: the line is longer than the limit");
  expect_refusal([&] { open("1 1:1 2:1\n1 1:1\n", {}, 100); }, "not enough memory for the rows of");
}

TEST_F(Libsvm, TheWidthMayBeGiven) {
  EXPECT_EQ(table_of(*open("1 2:5", {.read{.features = 3}})), (Table{{0, 5, 0}, {1}}));
  EXPECT_EQ(open("1 3:5", {.read{.features = 3}})->schema().features, 3);
  expect_refused("1 0:1\n1 3:5", "line 2, column 3: index 3 is beyond the given 3 features", {.read{.features = 3}});
  expect_refused("1 1:1", "--features is 0", {.read{.features = 0}});
}

TEST_F(Libsvm, OtherDataIsReadAsTheModelsWas) {
  const Encoding from_zero{.sparse = true, .first_index = 0};
  const Encoding from_one{.sparse = true, .first_index = 1};
  EXPECT_EQ(table_of(*open("1 1:5", {.encoding = &from_zero, .features = 3})), (Table{{0, 5, 0}, {1}}));
  EXPECT_EQ(table_of(*open("1 1:5", {.encoding = &from_one, .features = 3})), (Table{{5, 0, 0}, {1}}));
  expect_refused("1 1:5 0:1", "column 7: there is an index 0", {.encoding = &from_one, .features = 3});
  expect_refused("1 4:5", "train with --features 4", {.encoding = &from_one, .features = 3});

  const Encoding dense;
  EXPECT_EQ(table_of(*open("1 3:5", {.encoding = &dense, .features = 3})), (Table{{0, 0, 5}, {1}}));
  expect_refused("1 2:5", "from 0 or from 1", {.encoding = &dense, .features = 3});
}

TEST_F(Libsvm, LabelsThatAreNotNeededGoUnread) {
  EXPECT_EQ(table_of(*open("? 1:5\n2:6\nqid:1 1:7\n0", {.needs_labels = false})),
            (Table{{5, 0, 0, 6, 7, 0, 0, 0}, {}}));
}

TEST_F(Libsvm, AGlobIsOneFile) {
  folder_.write("part-0.svm", "1 2:5");
  folder_.write("part-1.svm", "");
  folder_.write("part-2.svm.gz", gzipped("\xef\xbb\xbf-1 0:6\n"));
  MemoryBudget memory(1e9);
  const DataSource source{.data = folder_ / "part-*"};
  EXPECT_EQ(table_of(*open_dataset(source, memory, monitor_)), (Table{{0, 0, 5, 6, 0, 0}, {1, -1}}));
  folder_.write("part-1.svm", "1 x");
  expect_refusal([&] { open_dataset(source, memory, monitor_); }, "part-1.svm, line 1, column 3");
}

}  // namespace
}  // namespace lockstep
