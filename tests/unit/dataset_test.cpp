#include "data/dataset.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>

#include "data/open_dataset.hpp"
#include "data/scan.hpp"
#include "support/files.hpp"

namespace lockstep {
namespace {

using Extents = std::vector<std::uint64_t>;

std::string npy_with_header(const std::string& header, const std::string& data, char version = 1) {
  const std::string length = bytes_of<std::size_t>({header.size() + 1}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + '\n' + data;
}

std::string npy(std::string_view descr, const Extents& shape, const std::string& data, bool fortran = false,
                char version = 1) {
  std::string sizes;
  for (const std::uint64_t size : shape) sizes += fmt::format("{}, ", size);
  return npy_with_header(
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}", descr, fortran ? "True" : "False", sizes),
      data, version);
}

std::string reversed(const std::string& bytes) { return {bytes.rbegin(), bytes.rend()}; }

std::string idx(char type, const Extents& shape, const std::string& data) {
  std::string file{'\0', '\0', type, static_cast<char>(shape.size())};
  for (const std::uint64_t size : shape) file += reversed(bytes_of<std::uint64_t>({size}).substr(0, 4));
  return file + data;
}

struct Stored {
  std::string bytes;
  double value;
};

template <class Number>
Stored draw_number(std::uint64_t bits) {
  auto number = static_cast<Number>(bits);
  if constexpr (std::is_floating_point_v<Number>) number = number / static_cast<Number>(3e18) - 2;
  return {bytes_of<Number>({number}), static_cast<double>(number)};
}

Stored draw_boolean(std::uint64_t bits) { return draw_number<std::uint8_t>(bits % 2); }

double half_value(std::uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  return ((bits & 0x8000) == 0 ? 1 : -1) *
         (exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25));
}

Stored draw_half(std::uint64_t bits) {
  return {draw_number<std::uint16_t>(bits & 0xbfff).bytes, half_value(bits & 0xbfff)};
}

struct TypeCase {
  const char* npy_code;
  char idx_code;
  Stored (*draw)(std::uint64_t);
};

constexpr auto kTypeCases = std::to_array<TypeCase>({{"u1", 0x08, draw_number<std::uint8_t>},
                                                     {"i1", 0x09, draw_number<std::int8_t>},
                                                     {"i2", 0x0b, draw_number<std::int16_t>},
                                                     {"i4", 0x0c, draw_number<std::int32_t>},
                                                     {"f4", 0x0d, draw_number<float>},
                                                     {"f8", 0x0e, draw_number<double>},
                                                     {"u2", 0, draw_number<std::uint16_t>},
                                                     {"u4", 0, draw_number<std::uint32_t>},
                                                     {"u8", 0, draw_number<std::uint64_t>},
                                                     {"i8", 0, draw_number<std::int64_t>},
                                                     {"b1", 0, draw_boolean},
                                                     {"f2", 0, draw_half}});

std::size_t c_index_of(std::size_t fortran_index, const Extents& shape) {
  std::size_t index = 0;
  for (const std::uint64_t size : shape) {
    index = index * size + fortran_index % size;
    fortran_index /= size;
  }
  return index;
}

struct RandomArray {
  std::string file;
  std::vector<double> values;  ///< In C order.
};

RandomArray random_array(const TypeCase& type, const Extents& shape, RandomKey draw) {
  const bool as_idx = type.idx_code != 0 && draw.bits(0) % 3 == 0;
  const bool big_endian = as_idx || draw.bits(1) % 2 == 0;
  const bool fortran = !as_idx && draw.bits(2) % 2 == 0;
  std::vector<double> values(std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()));
  std::string data;
  for (std::size_t place = 0; place < values.size(); ++place) {
    const Stored stored = type.draw(draw.bits(10 + place));
    data += big_endian ? reversed(stored.bytes) : stored.bytes;
    values[fortran ? c_index_of(place, shape) : place] = stored.value;
  }
  const std::string descr = std::string(big_endian ? ">" : "<") + type.npy_code;
  const auto version = static_cast<char>(1 + draw.bits(3) % 3);
  const std::string file = as_idx ? idx(type.idx_code, shape, data) : npy(descr, shape, data, fortran, version);
  return {draw.bits(4) % 4 == 0 ? gzipped(file) : file, values};
}

class DatasetTest : public testing::Test {
 protected:
  std::unique_ptr<Dataset> open(const std::string& data, const std::string& labels = "", Split split = Split::train) {
    MemoryBudget memory(1e8);
    return open_dataset({data, labels, split}, memory, monitor);
  }

  std::unique_ptr<Dataset> open_as_both(const std::string& contents) {
    const std::string path = folder.write("array", contents);
    return open(path, path);
  }

  std::vector<double> features_of(const Dataset& data) {
    std::vector<double> all;
    scan_features(data, monitor, [&](RowId, auto row) { all.insert(all.end(), row.begin(), row.end()); });
    return all;
  }

  std::vector<double> labels_of(const Dataset& data) {
    std::vector<double> all;
    scan_labels(data, monitor, [&](RowId, auto row) { all.insert(all.end(), row.begin(), row.end()); });
    return all;
  }

  ScratchFolder folder;
  RecordingMonitor monitor;
  const std::string small_npy = npy("<i2", {2, 3, 2}, std::string(24, '\1'), true);
  const std::string small_idx = idx(0x08, {2, 3, 2}, std::string(12, '\1'));
};

TEST_F(DatasetTest, ReadsEveryTypeOrderAndShape) {
  for (std::uint64_t trial = 0; trial < 600; ++trial) {
    SCOPED_TRACE(trial);
    const RandomKey draw = RandomKey{3}.fork(trial);
    Extents shape(1 + draw.bits(0) % 4);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = 1 + draw.bits(1 + axis) % 6;
    const RandomArray array = random_array(kTypeCases.at(trial % kTypeCases.size()), shape, draw.fork(9));
    const auto data = open_as_both(array.file);
    const std::size_t columns = array.values.size() / shape[0];
    ASSERT_EQ(data->rows(), shape[0]);
    ASSERT_EQ(data->schema().features, columns);
    ASSERT_EQ(labels_of(*data), array.values);

    const std::vector<RowId> ids{draw.bits(6) % shape[0], 0, shape[0] - 1};
    std::vector<float> features(ids.size() * columns);
    data->gather(ids, features);
    for (std::size_t place = 0; place < features.size(); ++place) {
      ASSERT_EQ(features[place], static_cast<float>(array.values[ids[place / columns] * columns + place % columns]));
    }
  }
}

TEST_F(DatasetTest, ConvertsEveryFloat16) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  const std::vector<double> values = features_of(*open_as_both(npy("<f2", {halves.size()}, bytes_of(halves))));
  for (const std::uint16_t bits : halves) {
    const int magnitude = bits & 0x7fff;
    ASSERT_EQ(std::isnan(values[bits]), magnitude > 0x7c00);
    ASSERT_EQ(std::isinf(values[bits]), magnitude == 0x7c00);
    ASSERT_TRUE(magnitude >= 0x7c00 || values[bits] == half_value(bits)) << bits;
  }
}

TEST_F(DatasetTest, ReadsNpyHeadersAsOtherWritersSpellThem) {
  const auto data = open_as_both(npy_with_header(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|u1"}  )", "\5\6"));
  EXPECT_EQ(features_of(*data), (std::vector<double>{5, 6}));
  EXPECT_FALSE(data->schema().holds_pixels);
}

TEST_F(DatasetTest, RefusesEveryTruncation) {
  for (const std::string& file : {small_npy, small_idx, gzipped(small_npy), gzipped(small_idx)}) {
    for (std::size_t size = 0; size < file.size(); ++size) {
      EXPECT_TRUE(refuses_naming("array", [&] { open_as_both(file.substr(0, size)); })) << size;
    }
  }
}

TEST_F(DatasetTest, RefusesAMutatedHeaderOrReadsWithinTheFile) {
  int sound = 0;
  for (std::uint64_t trial = 0; trial < 4000; ++trial) {
    const std::string& original = trial % 2 == 0 ? small_npy : small_idx;
    const std::string file = mutated(original, original.size() - 12, RandomKey{4}.fork(trial));
    refuses_naming("array", [&] {
      const std::size_t values = features_of(*open_as_both(trial % 10 < 2 ? gzipped(file) : file)).size();
      EXPECT_TRUE(values > 0 && values < file.size());
      ++sound;
    });
  }
  EXPECT_GT(sound, 0);
}

TEST_F(DatasetTest, RefusesBadFilesByCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"a,b\n1,2\n", "neither a .npy file nor an IDX file"},
      {"PK\3\4....", ".npz"},
      {npy("|O", {1}, "x"), "Python objects"},
      {npy("<U3", {1}, "x"), "strings"},
      {npy("<c8", {1}, "x"), "complex"},
      {npy("<f16", {1}, "x"), "'<f16'"},
      {npy_with_header("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", "1234"), "structured"},
      {npy_with_header("{'descr': '|u1', 'shape': (1,)}", "1"), "damaged .npy header"},
      {npy("|u1", {1}, "x", false, 4), "format 4.0"},
      {std::string("\x93NUMPY\2\0\xff\xff\xff\xff", 12), "the limit is 1,048,576"},
      {npy("|u1", {}, "x"), "a single number"},
      {npy("|u1", {0, 3}, ""), "no rows"},
      {npy("|u1", {3, 0}, ""), "empty rows"},
      {npy("<f8", {1ULL << 61, 1}, ""), "overflows"},
      {idx(0x08, {1, 5000, 5000}, ""), "the limit is 16,777,216"},
      {gzipped(idx(0x08, {1'000'000'000, 784}, "")), "not enough memory"},
      {idx(0x0a, {1}, "x"), "type is 0x0a"},
      {small_idx + "x", "trailing bytes"}};
  for (const auto& entry : cases) expect_refusal([&] { open_as_both(entry.first); }, entry.second);
}

TEST_F(DatasetTest, RefusesLabelsThatAreMissingSpareOrMiscounted) {
  const std::string images = folder.write("images", small_idx);
  const std::string labels = folder.write("labels", idx(0x08, {3}, "123"));
  MemoryBudget memory(1e6);
  expect_refusal([&] { open_dataset({images, "", Split::test, "--eval-labels"}, memory, monitor); },
                 "with --eval-labels");
  expect_refusal([&] { open(images, labels); }, "has 2 rows, but " + labels + " has 3");
  expect_refusal([&] { open("synthetic", labels); }, "leave out --labels");
}

TEST_F(DatasetTest, FindsBothSplitsInAFolderLaidOutLikeMnist) {
  const std::string mnist = folder / "mnist";
  folder.write("mnist/train-images-idx3-ubyte/unpacked", "");
  folder.write("mnist/train-images.idx3-ubyte", small_idx);
  expect_refusal([&] { open(mnist); }, "no train-labels-idx1-ubyte");
  folder.write("mnist/train-labels-idx1-ubyte.gz", gzipped(idx(0x08, {2}, "\3\4")));
  EXPECT_FALSE(has_test_split(mnist, false, monitor));
  folder.write("mnist/t10k-images.idx3-ubyte.gz", gzipped(idx(0x08, {1, 3, 2}, "123456")));
  folder.write("mnist/t10k-labels-idx1-ubyte", idx(0x08, {1}, "\7"));
  EXPECT_TRUE(has_test_split(mnist, false, monitor));

  const auto train = open(mnist);
  const auto test = open(mnist, "", Split::test);
  EXPECT_EQ(labels_of(*train), (std::vector<double>{3, 4}));
  EXPECT_EQ(labels_of(*test), std::vector<double>{7});
  EXPECT_EQ(train->schema().storage, "uint8 3x2, mapped");
  EXPECT_EQ(test->schema().storage, "uint8 3x2, gzip");
  EXPECT_TRUE(train->schema().holds_pixels);
  expect_refusal([&] { open(mnist, "y.npy"); }, "supplies its own labels");
}

TEST_F(DatasetTest, HashFollowsFeaturesLabelsAndShapeButNotPacking) {
  const auto hash = [&](const std::string& features, const std::string& labels) {
    return open(folder.write("x", features), folder.write("y", idx(0x08, {2}, labels)))->content_hash(monitor);
  };
  const std::uint64_t original = hash(idx(0x08, {2, 2}, "abcd"), "01");
  EXPECT_EQ(hash(gzipped(idx(0x08, {2, 2}, "abcd")), "01"), original);
  EXPECT_NE(hash(idx(0x08, {2, 2}, "abce"), "01"), original);
  EXPECT_NE(hash(idx(0x08, {2, 2}, "abcd"), "10"), original);
  EXPECT_NE(hash(idx(0x0b, {2, 1}, "abcd"), "01"), original);
}

TEST_F(DatasetTest, SyntheticRuleCarriesOverToHeldOutRows) {
  constexpr std::size_t kFeatures = 40;
  const auto train = open("synthetic:features=40,rows=4000");
  const auto test = open(" Synthetic: Features = 40, ", "", Split::test);
  ASSERT_EQ(test->rows(), 1024);
  EXPECT_EQ(train->schema().declared_classes, 2);
  EXPECT_NE(features_of(*train).front(), features_of(*test).front());

  std::vector<double> direction(kFeatures);
  std::vector<double> labels = labels_of(*train);
  scan_features(*train, monitor, [&](RowId id, auto row) {
    for (std::size_t column = 0; column < kFeatures; ++column) direction[column] += (labels[id] - 0.5) * row[column];
  });
  labels = labels_of(*test);
  int right = 0;
  scan_features(*test, monitor, [&](RowId id, auto row) {
    if ((std::inner_product(row.begin(), row.end(), direction.begin(), 0.0) > 0) == (labels[id] == 1)) ++right;
  });
  EXPECT_GT(right, 0.9 * 1024);
}

TEST_F(DatasetTest, SyntheticClassesAreAllCommon) {
  for (const auto& [features, classes] : {std::pair(1, 2), {10, 2}, {10, 3}, {784, 10}}) {
    const auto labels = labels_of(*open(fmt::format("synthetic:features={},classes={}", features, classes)));
    for (int label = 0; label < classes; ++label) EXPECT_GT(std::ranges::count(labels, label), 512 / classes);
  }
}

TEST_F(DatasetTest, SyntheticRefusesBadSettings) {
  expect_refusal([&] { open("synthetic:cols=3"); }, "rows, features, classes");
  expect_refusal([&] { open("synthetic:100"); }, "not '100'");
  expect_refusal([&] { open("synthetic:rows=0"); }, "rows must be at least 1");
  expect_refusal([&] { open("synthetic:rows=-1"); }, "whole number");
  expect_refusal([&] { open("synthetic:rows=1,rows=2"); }, "rows twice");
  expect_refusal([&] { open("synthetic:classes=1"); }, "from 2 to");
  expect_refusal([&] { open("synthetic:rows=4294967296,features=4294967296"); }, "not enough memory");
  expect_refusal([&] { open("synthetic.npy"); }, "No such file");
}

}  // namespace
}  // namespace lockstep
