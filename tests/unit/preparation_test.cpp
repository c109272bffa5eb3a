#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "data/array_dataset.hpp"
#include "data/labels.hpp"
#include "data/normalization.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

using Values = std::vector<double>;

// The values serve as both features and labels.
std::unique_ptr<Dataset> table(const Values& values, std::size_t columns = 1, Schema schema = {"x.npy", "y.npy"}) {
  const auto array = [&] {
    Buffer memory = allocate_host(values.size() * sizeof(double));
    std::ranges::copy(values, memory.as<double>().begin());
    return Array({ElementType::float64, {values.size() / columns, columns}}, StoredBytes(std::move(memory)));
  };
  return make_array_dataset(std::move(schema), array(), array());
}

Values counting(std::size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

struct LabelCase {
  Values labels;
  Loss requested = Loss::automatic;
  std::optional<std::size_t> outputs;
  std::size_t columns = 1;
};

class LabelsTest : public testing::Test {
 protected:
  Values encode(const Dataset& data, const Task& task) {
    const std::vector<float> targets = encode_targets(data, task, memory, monitor);
    return {targets.begin(), targets.end()};
  }

  void expect_task(const LabelCase& given, const Task& expected, const Values& targets) {
    SCOPED_TRACE(testing::PrintToString(given.labels));
    const auto data = table(given.labels, given.columns);
    const Task task = infer_task(*data, given.requested, given.outputs, monitor);
    EXPECT_EQ(task.loss, expected.loss);
    EXPECT_EQ(task.outputs, expected.outputs);
    EXPECT_EQ(task.classes, expected.classes);
    EXPECT_EQ(encode(*data, task), targets);
  }

  void expect_refused(const LabelCase& given, std::string_view words) {
    const auto data = table(given.labels, given.columns);
    expect_refusal([&] { encode(*data, infer_task(*data, given.requested, given.outputs, monitor)); }, words);
  }

  RecordingMonitor monitor;
  MemoryBudget memory{1e6};
};

TEST_F(LabelsTest, WithoutAModelFewWholeValuesAreClasses) {
  expect_task({{7, -2, 30, 7}}, {Loss::ce, 3, {-2, 7, 30}}, {1, 0, 2, 1});
  expect_task({counting(100)}, {Loss::ce, 100, counting(100)}, counting(100));
  expect_task({counting(101)}, {Loss::mse, 1}, counting(101));
  expect_task({{0, 1, 2.5}}, {Loss::mse, 1}, {0, 1, 2.5});
  expect_task({{4, 2}, Loss::ce}, {Loss::ce, 2, {2, 4}}, {1, 0});
  expect_task({{0, 1, 2}, Loss::mse}, {Loss::mse, 1}, {0, 1, 2});
  expect_refused({counting(101), Loss::ce}, "give a --model");
}

TEST_F(LabelsTest, DeclaredClassesCountEvenWhenUnseen) {
  const Task task = infer_task(*table({0, 3}, 1, {.declared_classes = 500}), Loss::automatic, {}, monitor);
  EXPECT_EQ(task.loss, Loss::ce);
  EXPECT_EQ(task.outputs, 500);
}

TEST_F(LabelsTest, TwoValuesShareOneOutput) {
  for (const std::optional<std::size_t> outputs : {std::optional<std::size_t>(), {1}}) {
    expect_task({{1, -1, 1}, Loss::automatic, outputs}, {Loss::bce, 1, {-1, 1}}, {1, 0, 1});
    expect_task({{1, 1}, Loss::automatic, outputs}, {Loss::bce, 1, {0, 1}}, {1, 1});
    expect_task({{0, 0}, Loss::bce, outputs}, {Loss::bce, 1, {0, 1}}, {0, 0});
    expect_task({{2, 1}, Loss::bce, outputs}, {Loss::bce, 1, {1, 2}}, {1, 0});
    expect_task({{0.25, 0.75}, Loss::bce, outputs}, {Loss::bce, 1}, {0.25, 0.75});
    expect_refused({{0, 1, 2}, Loss::bce, outputs}, "label 2 in row 2");
  }
  expect_task({{0, 1, 2}, Loss::automatic, 1}, {Loss::mse, 1}, {0, 1, 2});
}

TEST_F(LabelsTest, WithAModelLabelsAreClassIndices) {
  expect_task({{4, 1}, Loss::automatic, 5}, {Loss::ce, 5}, {4, 1});
  for (const double label : {5.0, -1.0, 0.5}) expect_refused({{0, label}, Loss::ce, 5}, "from 0 to 4");
  expect_refused({{0, 1}, Loss::ce, 1}, "one output goes with bce");
  expect_refused({{0, 1}, Loss::mse, 3}, "y.npy has 1 label in a row, but the model has 3 outputs");
}

TEST_F(LabelsTest, SeveralColumnsAreOneHotFlagsOrValues) {
  expect_task({.labels = {0, 0, 1, 1, 0, 0}, .columns = 3}, {Loss::ce, 3}, {2, 0});
  expect_task({.labels = {0, 1, 1, 1}, .columns = 2}, {Loss::bce, 2}, {0, 1, 1, 1});
  expect_task({{0, 2, 1, 1}, Loss::automatic, 2, 2}, {Loss::mse, 2}, {0, 2, 1, 1});
  expect_task({{0, 1, 1, 0}, Loss::mse, 2, 2}, {Loss::mse, 2}, {0, 1, 1, 0});
  expect_refused({{0, 1, 1, 1}, Loss::ce, 2, 2}, "row 1 (counting from 0) of y.npy is not one-hot");
  expect_refused({{0, 1, 1, 0}, Loss::automatic, 3, 2}, "end the model in 2");
}

TEST_F(LabelsTest, RefusesWhatNoTargetCanStandFor) {
  for (const double label : {std::nan(""), HUGE_VAL, 1e300}) expect_refused({{0, label}}, "row 1");
  expect_refusal([&] { encode(*table({1, 4}), {Loss::ce, 3, {1, 3, 5}}); }, "y.npy has the label 4 in row 1");
  expect_refusal([&] { encode(*table(Values(300'000)), {}); }, "not enough memory");
}

TEST(Normalization, AutoDividesOnlyPixels) {
  RecordingMonitor monitor;
  EXPECT_EQ(fit_normalization(Normalize::automatic, *table({NAN}), monitor).kind, Normalize::none);
  const auto pixels = table({1}, 1, {.holds_pixels = true});
  EXPECT_EQ(fit_normalization(Normalize::none, *pixels, monitor).kind, Normalize::none);

  std::vector<float> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0.0F);
  fit_normalization(Normalize::automatic, *pixels, monitor).apply(bytes);
  for (int byte = 0; byte < 256; ++byte) ASSERT_EQ(bytes[byte], static_cast<float>(byte / 255.0));
}

TEST(Normalization, StandardSurvivesLargeMeansAndConstants) {
  Values values;
  for (int row = 0; row < 50'000; ++row) values.insert(values.end(), {1.6e7 + (row % 2 == 0 ? 2 : -2), 0.1});
  RecordingMonitor monitor;
  const Normalization fitted = fit_normalization(Normalize::standard, *table(values, 2), monitor);
  EXPECT_EQ(fitted.mean, (std::vector<double>{1.6e7F, 0.1F}));
  EXPECT_EQ(fitted.stddev, (std::vector{2.0F, 1.0F}));
  EXPECT_GT(monitor.renewals, 1);

  std::vector<float> rows(values.begin(), values.begin() + 4);
  fitted.apply(rows);
  EXPECT_EQ(rows, (std::vector<float>{1, 0, -1, 0}));
  expect_refusal([&] { fit_normalization(Normalize::standard, *table({1, 2, NAN, 4}, 2), monitor); },
                 "x.npy has nan in row 1, column 0");
}

}  // namespace
}  // namespace lockstep
