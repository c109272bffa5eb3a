#include "backend/cpu/matmul.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/tile_kernel.hpp"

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
        sum += static_cast<double>(round(*matmul.left.at(row, i))) * round(*matmul.right.at(i, column));
      }
    }
  }
  engine.multiply(matmul);
  const double tolerance = 1e-6 + 2e-7 * static_cast<double>(matmul.depth);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < result.size(); ++i) wrong += std::abs(result[i] - expected[i]) <= tolerance ? 0 : 1;
  return wrong;
}

void expect_matmuls(MatmulEngine& engine, MatmulShape shape, Rounding round) {
  const auto [rows, columns, depth] = shape;
  std::mt19937 random(rows + columns + depth);
  for (const std::string_view transposed : {"neither", "left", "right"}) {
    for (const bool accumulate : {false, true}) {
      const std::size_t gap = accumulate ? 3 : 0;
      const StoredMatrix left(rows, depth, transposed == "left", gap, random);
      const StoredMatrix right(depth, columns, transposed == "right", gap, random);
      StoredMatrix result(rows, columns, false, gap, random);
      const Matmul matmul{rows,          columns,   depth, left.factor, right.factor, result.values.data(),
                          columns + gap, accumulate};
      EXPECT_EQ(count_wrong(engine, matmul, result.values, round), 0U)
          << testing::PrintToString(shape) << ", " << transposed << " transposed, accumulate " << accumulate;
    }
  }
}

class ThinMatmul : public testing::TestWithParam<std::int64_t> {
 protected:
  ThinMatmul() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~ThinMatmul() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(ThinMatmul, AreRightAtEveryEdgeOfATileAndABlock) {
  if (GetParam() == HWY_AVX2) {
    ASSERT_EQ(best_tile_kernel().vector_floats, 8U) << "the target did not change";
  }
  const std::unique_ptr<MatmulEngine> engine = make_thin_matmul();
  for (const std::size_t rows : {1, 3, 5, 6, 7, 17, 65}) {
    for (const std::size_t columns : {1, 8, 16, 33, 48, 64, 80}) expect_matmuls(*engine, {rows, columns, 5}, unrounded);
  }
  for (const MatmulShape& shape : {MatmulShape{1, 1, 1}, {64, 16, 1100}, {7, 528, 257}, {1027, 1024, 2}}) {
    expect_matmuls(*engine, shape, unrounded);
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, ThinMatmul, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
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

}  // namespace
}  // namespace lockstep
