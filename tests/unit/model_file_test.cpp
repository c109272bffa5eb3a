#include "checkpoint/model_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "checkpoint/model_writer.hpp"
#include "checkpoint/safetensors.hpp"
#include "support/files.hpp"

namespace lockstep {
namespace {

std::string safetensors(const std::string& header, const std::string& data) {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string entry(std::string_view name, std::string_view type, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, type, shape, begin, end);
}

std::string with_entries(const std::string& first, const std::string& second, const std::string& data) {
  return safetensors(fmt::format("{{{}{}{}}}", first, second.empty() ? "" : ",", second), data);
}

class ModelFileTest : public testing::Test {
 protected:
  std::vector<float> read(const std::string& contents, const std::vector<Parameter>& layout) {
    std::vector<float> values(layout.back().range.end);
    const ModelFile file(folder.write("weights", contents), memory, monitor);
    file.require_fit(layout, {});
    for (const Parameter& parameter : layout) file.read(parameter, 0, slice(std::span(values), parameter.range));
    return values;
  }

  std::vector<float> read_pair(const std::string& contents) { return read(contents, {{"0.bias", {2}, {0, 2}}}); }

  std::string saved() {
    const auto values_of = [&](const Parameter& parameter, const VisitValues& visit) {
      visit(slice(std::span(weights), parameter.range));
    };
    save_model(AtomicFile(folder / "model"), {description, parameters, values_of, 0}, monitor);
    return contents_of(folder / "model");
  }

  ScratchFolder folder;
  RecordingMonitor monitor;
  MemoryBudget memory{1e6};
  ModelDescription description{"3", 2, {Loss::ce, 3, {-1, 0.1, 7}}, {Normalize::standard, {0.1F, -3}, {1e-3F, 2}}};
  const std::vector<Parameter> parameters{{"0.weight", {3, 2}, {0, 6}}, {"0.bias", {3}, {8, 11}}};
  const std::vector<float> weights{1, 2, 3, 4, 5, 6, 0, 0, -0.1F, 1e-40F, 3e38F};
};

TEST_F(ModelFileTest, KeepsWeightsAndDescription) {
  const std::string contents = saved();
  EXPECT_EQ(read(contents, parameters), weights);
  EXPECT_EQ(read(gzipped(contents), parameters), weights);
  EXPECT_EQ((contents.size() - 9 * sizeof(float)) % 8, 0);
  EXPECT_EQ(SafetensorsFile(folder / "model", memory, monitor).metadata().at("format"), "pt");

  const ModelDescription loaded =
      ModelFile(folder / "model", memory, monitor).description().value_or(ModelDescription());
  EXPECT_EQ(loaded.layers, "3");
  EXPECT_EQ(loaded.task.loss, Loss::ce);
  EXPECT_EQ(loaded.task.classes, description.task.classes);
  EXPECT_EQ(loaded.normalization.kind, Normalize::standard);
  EXPECT_EQ(loaded.normalization.stddev, description.normalization.stddev);
}

TEST_F(ModelFileTest, DescriptionKeepsEveryBitOfItsNumbers) {
  ModelDescription wide{.features = 2000, .task = {Loss::ce, 2000}, .normalization = {Normalize::standard}};
  const RandomKey random{5};
  for (std::uint64_t index = 0; index < wide.features; ++index) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(1 + random.bits(index) % 0x7f7fffff));
    wide.normalization.mean.push_back(-value);
    wide.normalization.stddev.push_back(value);
    wide.task.classes.push_back(std::bit_cast<double>(random.bits(index) >> 2));
  }
  std::ranges::sort(wide.task.classes);
  const ModelDescription loaded = parse_model_description(to_json_text(wide), "file");
  EXPECT_EQ(loaded.normalization.mean, wide.normalization.mean);
  EXPECT_EQ(loaded.normalization.stddev, wide.normalization.stddev);
  EXPECT_EQ(loaded.task.classes, wide.task.classes);
}

TEST_F(ModelFileTest, WritesTextThatIsNotUtf8) {
  description.layers = "a\xff\"";
  EXPECT_EQ(parse_model_description(to_json_text(description), "file").layers, "a\uFFFD\"");
  folder.write("odd", safetensors_header({}, {{"key", "\xff"}}));
  EXPECT_EQ(SafetensorsFile(folder / "odd", memory, monitor).metadata().at("key"), "\uFFFD");
}

TEST_F(ModelFileTest, RefusesANewerOrInconsistentDescription) {
  const auto expect_edit_refused = [&](std::string_view from, std::string_view to, std::string_view words) {
    std::string json = to_json_text(description);
    json.replace(json.find(from), from.size(), to);
    expect_refusal([&] { parse_model_description(json, "m.safetensors"); }, words);
  };
  expect_edit_refused(R"("version":1)", R"("version":99)", "m.safetensors was written by a newer lockstep");
  expect_edit_refused(R"("features":2)", R"("features":3)", "do not fit its features");
  expect_edit_refused(R"("outputs":3)", R"("outputs":-3)", "outputs must be a whole number");
  expect_edit_refused("-1.0", "9", "classes do not fit");
  expect_edit_refused(R"("ce")", R"("auto")", "choose from ce, bce, mse");
  expect_edit_refused("layers", "other", "damaged description");
}

TEST_F(ModelFileTest, ReadsPyTorchsFloatTypesAndWrappedNames) {
  const std::vector<float> expected{1.5, -2};
  const auto read_as = [&](std::string_view type, const std::string& data) {
    return read_pair(with_entries(entry("module.0.bias", type, "2", 0, static_cast<int>(data.size())), "", data));
  };
  EXPECT_EQ(read_as("F64", bytes_of<double>({1.5, -2})), expected);
  EXPECT_EQ(read_as("F16", bytes_of<std::uint16_t>({0x3e00, 0xc000})), expected);
  EXPECT_EQ(read_as("BF16", bytes_of<std::uint16_t>({0x3fc0, 0xc000})), expected);
  EXPECT_FALSE(ModelFile(folder / "weights", memory, monitor).description().has_value());

  expect_refusal([&] { read_as("I32", bytes_of<int>({1, 2})); }, "as int32");
  expect_refusal([&] { read_as("F8_E4M3", "12"); }, "as F8_E4M3");
  expect_refusal([&] { read_as("F32", bytes_of<float>({1, NAN})); }, "element 1 of module.0.bias is nan");
  expect_refusal([&] { read_as("F64", bytes_of<double>({1e300, 1})); }, "not finite");
}

TEST_F(ModelFileTest, RefusesWeightsOfAnotherModel) {
  const std::string contents = saved();
  expect_refusal([&] { read(contents, {parameters[0]}); }, "has the tensor 0.bias");
  expect_refusal([&] { read(contents, {{"2.bias", {3}, {0, 3}}}); }, "no tensor 2.bias (it has 0.weight, 0.bias)");
  expect_refusal([&] { read(contents, {{"0.weight", {2, 3}, {0, 6}}}); }, "shape [3, 2], but the model needs [2, 3]");
}

TEST_F(ModelFileTest, ReadsAHeaderWhoseLengthStartsLikeAPickle) {
  std::string header = fmt::format("{{{}}}", entry("0.bias", "F32", "2", 0, 8));
  header.resize(0x0280, ' ');
  EXPECT_EQ(read_pair(safetensors(header, bytes_of<float>({1, 2}))), (std::vector<float>{1, 2}));
}

TEST_F(ModelFileTest, RefusesUnsoundFilesByCause) {
  const std::string first = entry("a", "U8", "2", 0, 2);
  const std::vector<std::pair<std::string, std::string>> cases{
      {std::string("PK\3\4\0\0\10\10", 8), "safetensors.torch.save_file"},
      {"\x80\x02\x8a\x0alxxxx", "safetensors.torch.save_file"},
      {bytes_of<std::uint64_t>({100'000'001}), "the limit is 100,000,000"},
      {safetensors(" {}", ""), "not JSON"},
      {safetensors(std::string("{}\0x", 4), ""), "not JSON"},
      {safetensors("{\"a\":" + std::string(300'000, '['), ""), "nests deeper"},
      {safetensors(fmt::format("{{\"a\":[{}]}}", fmt::join(std::vector<int>(2'000'000), ",")), ""), "JSON tokens"},
      {safetensors(R"({"__metadata__":{"a":1}})", ""), "header is damaged"},
      {with_entries(first, first, "12"), "'a' appears twice"},
      {with_entries(first, entry("b", "U8", "2", 1, 3), "123"), "'b' overlaps"},
      {with_entries(first, entry("b", "U8", "2", 3, 5), "12345"), "'b' follows a gap"},
      {with_entries(first, "", "123"), "trailing bytes"},
      {with_entries(entry("a", "U8", "3", 0, 2), "", "12"), "do not match"},
      {with_entries(entry("a", "U8", "4294967296,4294967296", 0, 0), "", ""), "do not match"},
      {with_entries(entry("a", "U8", "2.5", 0, 2), "", "12"), "whole numbers"}};
  for (const auto& bad : cases) expect_refusal([&] { read_pair(bad.first); }, bad.second);
}

TEST_F(ModelFileTest, RefusesEveryTruncation) {
  const std::string contents = saved();
  for (std::size_t size = 0; size < contents.size(); ++size) {
    EXPECT_TRUE(refuses_naming("weights", [&] { read(contents.substr(0, size), parameters); })) << size;
  }
}

TEST_F(ModelFileTest, RefusesAMutatedHeaderOrReadsTheSameWeights) {
  const std::string contents = saved();
  const std::string data = contents.substr(contents.size() - 9 * sizeof(float));
  const std::string header = contents.substr(8, contents.size() - data.size() - 8);
  int sound = 0;
  for (std::uint64_t trial = 0; trial < 3000; ++trial) {
    const std::string file = safetensors(mutated(header, header.size(), RandomKey{6}.fork(trial)), data);
    refuses_naming("weights", [&] {
      EXPECT_EQ(read(file, parameters), weights);
      ++sound;
    });
  }
  EXPECT_GT(sound, 0);
}

}  // namespace
}  // namespace lockstep
