#include "backend/cpu/matmul.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/simd/kernels.hpp"
#include "core/conversion.hpp"

namespace lockstep {
namespace {

using MatmulShape = std::array<std::size_t, 3>;  // Rows, columns and depth.
using Rounding = float (*)(float);

float unrounded(float value) { return value; }

float to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

/// It ends with its last element, so that AddressSanitizer sees any step past that.
struct StoredMatrix {
  StoredMatrix(std::size_t rows, std::size_t columns, bool transposed, std::size_t gap, std::mt19937& random) {
    if (transposed) std::swap(rows, columns);
    values.resize(rows * (columns + gap) - gap);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : values) value = uniform(random);
    factor = {values.data(), columns + gap, transposed};
  }

  std::vector<float> values;
  Factor factor;
};

/// Elements that are off by more than fp32 sums explain, and floats between the rows that were touched.
std::size_t count_wrong(MatmulEngine& engine, const Matmul& matmul, const std::vector<float>& result, Rounding round) {
  std::vector<double> expected(result.begin(), result.end());
  for (std::size_t row = 0; row < matmul.rows; ++row) {
    for (std::size_t column = 0; column < matmul.columns; ++column) {
      double& sum = expected[row * matmul.result_stride + column];
      if (!matmul.accumulate) sum = 0;
      for (std::size_t i = 0; i < matmul.depth; ++i) {
        float right = 0;
        widen(matmul.right_storage, matmul.right_at(i, column), {&right, 1});
        sum += static_cast<double>(round(*matmul.left.at(row, i))) * round(right);
      }
      const Epilogue own = matmul.epilogue.from(row, column, matmul.result_stride);
      if (own.bias != nullptr) sum += *own.bias;
      if ((own.applies_relu && sum < 0) || (own.relu_output != nullptr && *own.relu_output <= 0)) sum = 0;
    }
  }
  engine.multiply(matmul);
  const double tolerance = 1e-6 + 2e-7 * static_cast<double>(matmul.depth);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < result.size(); ++i) wrong += std::abs(result[i] - expected[i]) <= tolerance ? 0 : 1;
  return wrong;
}

void expect_matmuls(MatmulEngine& engine, MatmulShape shape, Rounding round, Storage storage = Storage::fp32) {
  const auto [rows, columns, depth] = shape;
  std::mt19937 random(rows + columns + depth);
  for (const std::string_view transposed : {"neither", "left", "right"}) {
    for (const bool accumulate : {false, true}) {
      const std::size_t gap = accumulate ? 3 : 0;
      const StoredMatrix left(rows, depth, transposed == "left", gap, random);
      const StoredMatrix right(depth, columns, transposed == "right", gap, random);
      std::vector<std::byte> stored(bytes_of(storage, right.values.size()));
      narrow(right.values, storage, stored.data());
      StoredMatrix result(rows, columns, false, gap, random);
      const StoredMatrix bias(1, columns, false, 0, random);
      const StoredMatrix other(rows, columns, false, gap, random);
      const std::array epilogues{Epilogue(), Epilogue{.bias = bias.factor.data, .applies_relu = true},
                                 Epilogue{.bias = bias.factor.data}, Epilogue{.relu_output = other.factor.data}};
      const std::size_t epilogue = random() % epilogues.size();
      Matmul matmul{rows,          columns,    depth,   left.factor,        right.factor, result.values.data(),
                    columns + gap, accumulate, storage, epilogues[epilogue]};
      matmul.right.data = reinterpret_cast<const float*>(stored.data());
      EXPECT_EQ(count_wrong(engine, matmul, result.values, round), 0U)
          << testing::PrintToString(shape) << ", " << transposed << " transposed, accumulate " << accumulate
          << ", epilogue " << epilogue;
    }
  }
}

class OnEachTarget : public testing::TestWithParam<std::int64_t> {
 protected:
  OnEachTarget() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~OnEachTarget() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(OnEachTarget, MatmulsAreRightAtEveryEdgeOfATileAndABlock) {
  if (GetParam() == HWY_AVX2) {
    ASSERT_EQ(best_simd_kernels().vector_floats, 8U) << "the target did not change";
  }
  const std::unique_ptr<MatmulEngine> engine = make_blocked_matmul();
  for (const Storage storage : {Storage::fp32, Storage::bf16, Storage::f16}) {
    for (const std::size_t rows : {1, 3, 4, 5, 6, 7, 17, 65}) {
      for (const std::size_t columns : {1, 8, 16, 33, 48, 64, 80})
        expect_matmuls(*engine, {rows, columns, rows + columns % 7}, unrounded, storage);
    }
    expect_matmuls(*engine, {7, 405, 357}, unrounded, storage);
  }
  for (const MatmulShape& shape :
       {MatmulShape{64, 16, 4200}, {9, 1104, 70}, {33, 230, 210}, {101, 193, 350}, {1027, 1024, 2}})
    expect_matmuls(*engine, shape, unrounded);
}

TEST_P(OnEachTarget, ExponentialsAreRightOverTheWholeRange) {
  const SimdKernels kernels = best_simd_kernels();
  std::vector<float> values;
  for (int step = -87'000; step <= 88'000; ++step) values.push_back(static_cast<float>(step) / 1000);
  std::vector<float> terms(values.size());
  kernels.sum_exponentials(values, 0, terms.data());
  for (std::size_t i = 0; i < values.size(); ++i)
    ASSERT_NEAR(terms[i] / std::exp(double{values[i]}), 1, 2.4e-7) << values[i];

  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(kernels.sum_exponentials(std::array{-kInfinity, -1e30F, -89.0F}, 0, nullptr), 0);
  EXPECT_EQ(kernels.sum_exponentials(std::array{1e30F}, 0, nullptr), kInfinity);
  EXPECT_TRUE(std::isnan(kernels.sum_exponentials(std::array{0.0F, std::nanf("")}, 0, nullptr)));
}

INSTANTIATE_TEST_SUITE_P(Targets, OnEachTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return std::string(hwy::TargetName(target.param)); });

TEST(Bf16Matmul, RoundTheFactorsOfLargeMatmulsOnlyWhereBf16IsNative) {
  const std::unique_ptr<MatmulEngine> engine = make_fastest_bf16_matmul();
  expect_matmuls(*engine, {131, 257, 129}, cpu_has_bf16() ? to_bf16 : unrounded);
  expect_matmuls(*engine, {5, 7, 9}, unrounded);
}

TEST(Bf16Matmul, TakeAnyShapeAgainAfterTheirScratchHasGrown) {
  const std::unique_ptr<MatmulEngine> native = make_onednn_bf16_matmul();
  const std::unique_ptr<MatmulEngine> fallback = make_fastest_bf16_matmul();
  for (const MatmulShape& shape :
       {MatmulShape{3, 5, 7}, {1, 33, 2}, {65, 130, 99}, {33, 1, 17}, {9, 4, 1}, {3, 5, 7}}) {
    expect_matmuls(native ? *native : *fallback, shape, native ? to_bf16 : unrounded);
  }
}

// Each shape takes six plans, and the engine keeps 1,024.
TEST(Bf16Matmul, StayRightAfterTheirPlansHaveBeenDropped) {
  const std::unique_ptr<MatmulEngine> native = make_onednn_bf16_matmul();
  const std::unique_ptr<MatmulEngine> fallback = make_fastest_bf16_matmul();
  for (std::size_t turn = 0; turn < 200; ++turn)
    expect_matmuls(native ? *native : *fallback, {2 + turn % 180, 5, 3}, native ? to_bf16 : unrounded);
}

}  // namespace
}  // namespace lockstep
