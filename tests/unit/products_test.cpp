#include "backend/cpu/products.hpp"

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

using ProductShape = std::array<std::size_t, 3>;  // Rows, columns and depth.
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
std::size_t count_wrong(Products& engine, const Product& product, const std::vector<float>& result, Rounding round) {
  std::vector<double> expected(result.begin(), result.end());
  for (std::size_t row = 0; row < product.rows; ++row) {
    for (std::size_t column = 0; column < product.columns; ++column) {
      double& sum = expected[row * product.result_stride + column];
      if (!product.accumulate) sum = 0;
      for (std::size_t i = 0; i < product.depth; ++i) {
        sum += static_cast<double>(round(*product.left.at(row, i))) * round(*product.right.at(i, column));
      }
    }
  }
  engine.multiply(product);
  const double tolerance = 1e-6 + 2e-7 * static_cast<double>(product.depth);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < result.size(); ++i) wrong += std::abs(result[i] - expected[i]) <= tolerance ? 0 : 1;
  return wrong;
}

void expect_products(Products& engine, ProductShape shape, Rounding round) {
  const auto [rows, columns, depth] = shape;
  std::mt19937 random(rows + columns + depth);
  for (const std::string_view transposed : {"neither", "left", "right"}) {
    for (const bool accumulate : {false, true}) {
      const std::size_t gap = accumulate ? 3 : 0;
      const StoredMatrix left(rows, depth, transposed == "left", gap, random);
      const StoredMatrix right(depth, columns, transposed == "right", gap, random);
      StoredMatrix result(rows, columns, false, gap, random);
      const Product product{rows,          columns,   depth, left.factor, right.factor, result.values.data(),
                            columns + gap, accumulate};
      EXPECT_EQ(count_wrong(engine, product, result.values, round), 0U)
          << testing::PrintToString(shape) << ", " << transposed << " transposed, accumulate " << accumulate;
    }
  }
}

class ThinProducts : public testing::TestWithParam<std::int64_t> {
 protected:
  ThinProducts() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~ThinProducts() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(ThinProducts, AreRightAtEveryEdgeOfATileAndABlock) {
  if (GetParam() == HWY_AVX2) {
    ASSERT_EQ(best_tile_kernel().vector_floats, 8U) << "the target did not change";
  }
  const std::unique_ptr<Products> engine = make_thin_products();
  for (const std::size_t rows : {1, 3, 5, 6, 7, 17, 65}) {
    for (const std::size_t columns : {1, 8, 16, 33, 48, 64, 80})
      expect_products(*engine, {rows, columns, 5}, unrounded);
  }
  for (const ProductShape& shape : {ProductShape{1, 1, 1}, {64, 16, 1100}, {7, 528, 257}, {1027, 1024, 2}}) {
    expect_products(*engine, shape, unrounded);
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, ThinProducts, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return std::string(hwy::TargetName(target.param)); });

TEST(Bf16Products, RoundTheFactorsOfLargeProductsOnlyWhereBf16IsNative) {
  const std::unique_ptr<Products> engine = make_fastest_bf16_products();
  expect_products(*engine, {131, 257, 129}, cpu_has_bf16() ? to_bf16 : unrounded);
  expect_products(*engine, {5, 7, 9}, unrounded);
}

TEST(Bf16Products, TakeAnyShapeAgainAfterTheirScratchHasGrown) {
  const std::unique_ptr<Products> native = make_onednn_bf16_products();
  const std::unique_ptr<Products> fallback = make_fastest_bf16_products();
  for (const ProductShape& shape :
       {ProductShape{3, 5, 7}, {1, 33, 2}, {65, 130, 99}, {33, 1, 17}, {9, 4, 1}, {3, 5, 7}}) {
    expect_products(native ? *native : *fallback, shape, native ? to_bf16 : unrounded);
  }
}

}  // namespace
}  // namespace lockstep
