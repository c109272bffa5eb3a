#include "core/conversion.hpp"
#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

struct DenseShape {
  std::size_t rows;
  std::size_t inputs;
  std::size_t outputs;
};

// No rows, vectors, odd sizes, and each size in turn beyond a block of the matmuls.
constexpr DenseShape kDenseShapes[] = {{0, 5, 3},     {1, 1, 1},     {1, 19, 7},     {32, 10, 16},   {33, 17, 1},
                                       {5, 1, 9},     {67, 131, 83}, {531, 23, 29},  {3, 1103, 101}, {7, 61, 1109},
                                       {701, 503, 1}, {9, 256, 256}, {70, 1100, 16}, {4, 1024, 1030}};

std::string name_of(const DenseShape& shape) {
  return testing::PrintToString(std::vector{shape.rows, shape.inputs, shape.outputs});
}

/// The matmul of left(row, step) and right(step, column).
template <class Left, class Right>
Doubles multiply(std::size_t rows, std::size_t columns, std::size_t depth, const Left& left, const Right& right) {
  Doubles result(rows * columns);
  for (std::size_t at = 0; at < result.size(); ++at) {
    for (std::size_t step = 0; step < depth; ++step) result[at] += left(at / columns, step) * right(step, at % columns);
  }
  return result;
}

auto plain(const Floats& values, std::size_t columns) {
  return [&values, columns](std::size_t row, std::size_t column) -> double { return values[row * columns + column]; };
}

auto transposed(const Floats& values, std::size_t columns) {
  return [read = plain(values, columns)](std::size_t row, std::size_t column) { return read(column, row); };
}

// Rounding grows with the number of terms, each of which is below 1.
double tolerance(std::size_t depth) { return 1e-7 * static_cast<double>(depth); }

struct DenseCase : DenseShape {
  Floats input = random_floats(rows * inputs, 1);
  Floats weight = random_floats(outputs * inputs, 2);
  Floats bias = random_floats(outputs, 3);
  Floats output_gradient = random_floats(rows * outputs, 4);
};

void check_dense(BackendRig& rig, const DenseCase& c, Fused after) {
  const Matrix output = rig.result(c.rows, c.outputs);
  rig->run(op::Dense{rig.put(c.input, c.rows, c.inputs),
                     {rig.put(c.weight, c.outputs, c.inputs), rig.put(c.bias).data()},
                     after,
                     output});
  Doubles expected = multiply(c.rows, c.outputs, c.inputs, plain(c.input, c.inputs), transposed(c.weight, c.inputs));
  for (std::size_t at = 0; at < expected.size(); ++at) {
    expected[at] += c.bias[at % c.outputs];
    if (after == Fused::relu && expected[at] < 0) expected[at] = 0;
  }
  EXPECT_TRUE(are_close(rig.get(output), expected, tolerance(c.inputs))) << name_of(c);
}

void check_parameter_gradients(BackendRig& rig, const DenseCase& c) {
  const Matrix weight = rig.result(c.outputs, c.inputs);
  const Matrix bias = rig.result(c.outputs, 1);
  const auto left = transposed(c.output_gradient, c.outputs);
  const Doubles expected_weight = multiply(c.outputs, c.inputs, c.rows, left, plain(c.input, c.inputs));
  const Doubles expected_bias = multiply(c.outputs, 1, c.rows, left, [](auto...) { return 1.0; });
  for (double count = 1; const Write write : {Write::replace, Write::add}) {
    rig->run(op::DenseParameterGradients{
        rig.put(c.input, c.rows, c.inputs), rig.put(c.output_gradient, c.rows, c.outputs), {weight, bias.data}, write});
    EXPECT_TRUE(are_close(rig.get(weight), times(expected_weight, count), count * tolerance(c.rows))) << name_of(c);
    EXPECT_TRUE(are_close(rig.get(bias), times(expected_bias, count), count * tolerance(c.rows))) << name_of(c);
    ++count;
  }
}

void check_input_gradient(BackendRig& rig, DenseCase c, Fused before) {
  for (float& value : c.input) value = std::max(value, 0.0F);
  const Matrix gradient = rig.result(c.rows, c.inputs);
  rig->run(op::DenseInputGradient{rig.put(c.input, c.rows, c.inputs),
                                  before,
                                  {rig.put(c.weight, c.outputs, c.inputs)},
                                  rig.put(c.output_gradient, c.rows, c.outputs),
                                  gradient});
  Doubles expected =
      multiply(c.rows, c.inputs, c.outputs, plain(c.output_gradient, c.outputs), plain(c.weight, c.inputs));
  for (std::size_t at = 0; at < expected.size(); ++at) {
    if (before == Fused::relu && c.input[at] == 0) expected[at] = 0;
  }
  EXPECT_TRUE(are_close(rig.get(gradient), expected, tolerance(c.outputs))) << name_of(c);
}

void check_all(BackendRig& rig, const DenseCase& c) {
  check_parameter_gradients(rig, c);
  for (const Fused fused : {Fused::nothing, Fused::relu}) {
    check_dense(rig, c, fused);
    check_input_gradient(rig, c, fused);
  }
}

TEST_P(BackendConformance, DenseAndItsGradientsMatchTheReference) {
  for (const DenseShape shape : kDenseShapes) check_all(rig_, {shape});
}

TEST_P(BackendConformance, DenseAndItsInputGradientCanAddToTheirTargets) {
  const DenseCase c{{67, 131, 83}};
  const Matrix output = rig_.put(c.output_gradient, c.rows, c.outputs);
  const Matrix gradient = rig_.put(c.input, c.rows, c.inputs);
  const op::DenseView<const float> layer{rig_.put(c.weight, c.outputs, c.inputs)};
  rig_->run(op::Dense{rig_.put(c.input, c.rows, c.inputs), layer, Fused::nothing, output, Write::add});
  rig_->run(op::DenseInputGradient{
      {}, Fused::nothing, layer, rig_.put(c.output_gradient, c.rows, c.outputs), gradient, Write::add});
  rig_->run(op::Scale{-0.5F, gradient});
  Doubles expected = multiply(c.rows, c.outputs, c.inputs, plain(c.input, c.inputs), transposed(c.weight, c.inputs));
  std::ranges::transform(expected, c.output_gradient, expected.begin(), std::plus());
  EXPECT_TRUE(are_close(rig_.get(output), expected, tolerance(c.inputs)));
  expected = multiply(c.rows, c.inputs, c.outputs, plain(c.output_gradient, c.outputs), plain(c.weight, c.inputs));
  std::ranges::transform(expected, c.input, expected.begin(), std::plus());
  EXPECT_TRUE(are_close(rig_.get(gradient), times(expected, -0.5), tolerance(c.outputs)));
}

void check_narrow_weights(BackendRig& rig, DenseCase c, Storage storage) {
  std::vector<std::uint16_t> halves(c.weight.size());
  narrow(c.weight, storage, halves.data());
  widen(storage, halves.data(), c.weight);
  const ConstMatrix weight{reinterpret_cast<const float*>(rig.put(halves).data()), c.outputs, c.inputs, storage};
  const Matrix output = rig.result(c.rows, c.outputs);
  const Matrix gradient = rig.result(c.rows, c.inputs);
  rig->run(op::Dense{rig.put(c.input, c.rows, c.inputs), {weight, rig.put(c.bias).data()}, Fused::nothing, output});
  rig->run(
      op::DenseInputGradient{{}, Fused::nothing, {weight}, rig.put(c.output_gradient, c.rows, c.outputs), gradient});
  Doubles expected = multiply(c.rows, c.outputs, c.inputs, plain(c.input, c.inputs), transposed(c.weight, c.inputs));
  for (std::size_t at = 0; at < expected.size(); ++at) expected[at] += c.bias[at % c.outputs];
  EXPECT_TRUE(are_close(rig.get(output), expected, tolerance(c.inputs))) << name_of(c);
  expected = multiply(c.rows, c.inputs, c.outputs, plain(c.output_gradient, c.outputs), plain(c.weight, c.inputs));
  EXPECT_TRUE(are_close(rig.get(gradient), expected, tolerance(c.outputs))) << name_of(c);
}

TEST_P(ModelConformance, WeightsIn16BitsAreWidenedAndSummedInFp32) {
  for (const Storage storage : {Storage::bf16, Storage::f16}) {
    if (storage == Storage::f16 && !rig_->preferences().reads_f16) continue;
    for (const DenseShape shape :
         {DenseShape{0, 5, 3}, {1, 2100, 7}, {2, 7, 2100}, {5, 1, 9}, {13, 531, 301}, {67, 131, 83}})
      check_narrow_weights(rig_, {shape}, storage);
  }
}

TEST_P(BackendConformance, NanPassesThroughDenseAndAFusedRelu) {
  for (const DenseShape shape : {DenseShape{5, 7, 1}, DenseShape{5, 7, 3}, DenseShape{67, 131, 83}}) {
    DenseCase c{shape};
    c.input[1] = kNan;
    c.output_gradient.back() = kNan;
    check_all(rig_, c);
  }
}

TEST_P(BackendConformance, AMatmulOverwritesNanInItsTarget) {
  constexpr std::size_t kSize = 50;
  const Matrix ones = rig_.put(Floats(kSize * kSize, 1), kSize, kSize);
  const Matrix target = rig_.put(Floats(kSize * kSize, kNan), kSize, kSize);
  rig_->run(op::DenseInputGradient{ones, Fused::nothing, {ones}, ones, target});
  EXPECT_EQ(rig_.get(target), Floats(kSize * kSize, kSize));
}

}  // namespace
}  // namespace lockstep
