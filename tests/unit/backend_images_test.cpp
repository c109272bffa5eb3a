// Convolution, pooling and batch norm, against loops in doubles that follow their definitions.

#include "backend/cpu/cpu_backend.hpp"
#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

struct WindowCase {
  std::size_t rows;
  Shape input;
  std::size_t channels;  ///< Of a convolution's output.
  Window window;

  Shape output(std::size_t of) const { return {of, window.count_along(input.height), window.count_along(input.width)}; }

  /// Calls `visit(pixel of the output, place in the window, pixel of the input)`. Pixels are counted over all samples.
  template <class Visit>
  void for_each_pair(const Visit& visit) const {
    const Shape result = output(1);
    for (std::size_t out = 0; out < rows * result.pixels(); ++out) {
      for (std::size_t place = 0; place < window.size * window.size; ++place) {
        const std::size_t y = out / result.width % result.height * window.stride + place / window.size;
        const std::size_t x = out % result.width * window.stride + place % window.size;
        if (y < window.padding || x < window.padding) continue;
        if (y >= input.height + window.padding || x >= input.width + window.padding) continue;
        visit(out, place,
              (out / result.pixels() * input.height + y - window.padding) * input.width + x - window.padding);
      }
    }
  }
};

testing::Message name_of(const WindowCase& c) {
  return testing::Message() << c.rows << " of " << c.input.text() << " to " << c.channels << ", size " << c.window.size
                            << ", stride " << c.window.stride;
}

// No rows; few and odd channels; whole vectors of them; windows of even size, and larger than the image.
const WindowCase kConvolutions[] = {
    {0, {3, 5, 5}, 4, {3, 1, 1}},    {1, {1, 1, 1}, 1, {1, 1, 0}},    {5, {1, 12, 9}, 32, {3, 1, 1}},
    {2, {3, 17, 14}, 64, {7, 2, 3}}, {7, {5, 6, 7}, 3, {2, 1, 1}},    {3, {19, 7, 5}, 37, {3, 2, 1}},
    {4, {32, 7, 6}, 64, {3, 1, 1}},  {3, {16, 5, 8}, 80, {1, 2, 0}},  {13, {64, 2, 2}, 144, {3, 1, 1}},
    {2, {4, 2, 3}, 5, {5, 3, 2}},    {9, {48, 4, 4}, 32, {3, 2, 1}},  {3, {16, 13, 14}, 16, {3, 1, 1}},
    {2, {80, 3, 3}, 48, {1, 1, 0}},  {40, {32, 8, 8}, 32, {3, 1, 1}}, {16, {112, 5, 6}, 80, {3, 1, 1}}};

struct ConvolutionReference {
  explicit ConvolutionReference(const WindowCase& given, bool has_bf16_values = false) : c(given) {
    for (Floats* const values : {&input, &weight, &output_gradient}) {
      for (float& value : *values) value = has_bf16_values ? widen_bf16(round_to_bf16(value)) : value;
    }
    for (std::size_t at = 0; at < output.size(); ++at) {
      output[at] = bias[at % c.channels];
      bias_gradient[at % c.channels] += output_gradient[at];
    }
    c.for_each_pair([&](std::size_t out, std::size_t place, std::size_t in) {
      for (std::size_t pair = 0; pair < c.channels * c.input.channels; ++pair) {
        const std::size_t y = out * c.channels + pair / c.input.channels;
        const std::size_t x = in * c.input.channels + pair % c.input.channels;
        const std::size_t w = pair * area + place;
        output[y] += double{weight[w]} * input[x];
        weight_gradient[w] += double{output_gradient[y]} * input[x];
        input_gradient[x] += double{output_gradient[y]} * weight[w];
      }
    });
  }

  WindowCase c;
  std::size_t area = c.window.size * c.window.size;
  Floats input = random_floats(c.rows * c.input.size(), 1);
  Floats weight = random_floats(c.channels * c.input.channels * area, 2);
  Floats bias = random_floats(c.channels, 3);
  Floats output_gradient = random_floats(c.rows * c.output(c.channels).size(), 4);
  Doubles output = Doubles(output_gradient.size());
  Doubles input_gradient = Doubles(input.size());
  Doubles weight_gradient = Doubles(weight.size());
  Doubles bias_gradient = Doubles(bias.size());
};

Doubles rectified(Doubles values) {
  for (double& value : values) value = value < 0 ? 0 : value;
  return values;
}

void check_convolution(BackendRig& rig, const ConvolutionReference& r) {
  constexpr double kTolerance = 1e-4;
  const WindowCase& c = r.c;
  const Tensor input = rig.put(r.input, c.rows, c.input);
  const op::FilterView<const float> filters{rig.put(r.weight).data(), rig.put(r.bias).data()};
  const Tensor output = rig.result(c.rows, c.output(c.channels));
  rig->run(op::Convolve{input, c.window, filters, Fused::nothing, output});
  EXPECT_TRUE(are_close(rig.get(output), r.output, kTolerance));
  rig->run(op::Convolve{input, c.window, filters, Fused::relu, output});
  EXPECT_TRUE(are_close(rig.get(output), rectified(r.output), kTolerance));

  const Tensor gradient = rig.put(r.output_gradient, c.rows, output.shape);
  const Tensor input_gradient = rig.result(c.rows, c.input);
  rig->run(op::ConvolutionInputGradient{c.window, filters.weight, gradient, input_gradient});
  EXPECT_TRUE(are_close(rig.get(input_gradient), r.input_gradient, kTolerance));

  const Matrix weight = rig.result(1, r.weight.size());
  const Matrix bias = rig.result(1, c.channels);
  for (double count = 1; const Write write : {Write::replace, Write::add}) {
    rig->run(op::ConvolutionParameterGradients{input, c.window, gradient, {weight.data, bias.data}, write});
    EXPECT_TRUE(are_close(rig.get(weight), times(r.weight_gradient, count), 2 * kTolerance));
    EXPECT_TRUE(are_close(rig.get(bias), times(r.bias_gradient, count++), 2 * kTolerance));
  }
  rig->run(op::ConvolutionParameterGradients{input, c.window, gradient, {weight.data, nullptr}});
  EXPECT_TRUE(are_close(rig.get(weight), r.weight_gradient, kTolerance));
}

TEST_P(ImageConformance, ConvolutionsAndTheirGradientsMatchTheReference) {
  static const std::vector<ConvolutionReference> references(std::begin(kConvolutions), std::end(kConvolutions));
  for (const ConvolutionReference& reference : references) {
    SCOPED_TRACE(name_of(reference.c));
    check_convolution(rig_, reference);
  }
}

// Rounding these factors changes nothing, so any error is the engine's. Without bf16, this tests fp32 again.
TEST(Bf16Convolutions, SumInFp32) {
  BackendRig rig(make_cpu_backend(2, cpu_has_bf16() ? Precision::bf16 : Precision::fp32));
  for (const WindowCase& convolution : kConvolutions) {
    SCOPED_TRACE(name_of(convolution));
    check_convolution(rig, ConvolutionReference(convolution, /*has_bf16_values=*/true));
  }
}

TEST(Bf16Convolutions, TakeSeededShapes) {
  BackendRig rig(make_cpu_backend(2, cpu_has_bf16() ? Precision::bf16 : Precision::fp32));
  const char* const many = std::getenv("LOCKSTEP_SHAPES");
  for (std::uint64_t seed = 0; seed < (many != nullptr ? std::stoul(many) : 40); ++seed) {
    const auto draw = [key = RandomKey{mix_bits(seed)}](std::uint64_t which, std::size_t count) {
      return key.bits(which) % count;
    };
    const std::size_t size = 1 + draw(0, 7);
    const auto channels = [&](std::uint64_t which) {
      return 16 * (1 + draw(which, 3)) - (draw(which + 1, 5) == 0 ? draw(which + 2, 16) : 0);
    };
    const Shape input{channels(10), 1 + draw(2, 12), 1 + draw(3, draw(4, 4) == 0 ? 70 : 12)};
    const WindowCase convolution{1 + draw(1, 3), input, channels(20), {size, 1 + draw(5, 1 + draw(6, 5)), size / 2}};
    SCOPED_TRACE(name_of(convolution));
    check_convolution(rig, ConvolutionReference(convolution, /*has_bf16_values=*/true));
  }
}

TEST_P(ImageConformance, NanPassesThroughAConvolutionAndItsRelu) {
  for (const std::size_t channels : {1, 32}) {
    const Tensor output = rig_.result(1, {32, 2, 2});
    Floats input(4 * channels, 1);
    input.back() = kNan;
    rig_->run(op::Convolve{rig_.put(input, 1, {channels, 2, 2}),
                           {3, 1, 1},
                           {rig_.put(Floats(32 * channels * 9, 1)).data()},
                           Fused::relu,
                           output});
    EXPECT_TRUE(are_close(rig_.get(output), Doubles(output.size(), kNan)));
  }
}

void check_max_pool(BackendRig& rig, const WindowCase& c, const Floats& input) {
  SCOPED_TRACE(name_of(c));
  const std::size_t channels = c.input.channels;
  const Tensor output = rig.result(c.rows, c.output(channels));
  Doubles largest(output.size(), -kInfinity);
  std::vector<std::size_t> sources(output.size());
  c.for_each_pair([&](std::size_t out, std::size_t, std::size_t in) {
    for (std::size_t x = in * channels, y = out * channels; y < (out + 1) * channels; ++x, ++y) {
      if (input[x] > largest[y] || std::isnan(input[x])) largest[y] = input[x], sources[y] = x;
    }
  });
  std::int32_t* const winners = rig.put(std::vector<std::int32_t>(output.size())).data();
  rig->run(op::MaxPool{rig.put(input, c.rows, c.input), c.window, Fused::relu, output, winners});
  EXPECT_TRUE(are_close(rig.get(output), rectified(largest), 0, 0));
  rig->run(op::MaxPool{rig.put(input, c.rows, c.input), c.window, Fused::nothing, output, winners});
  EXPECT_TRUE(are_close(rig.get(output), largest, 0, 0));

  const Floats gradient = random_floats(output.size(), 2);
  Doubles expected(input.size());
  for (std::size_t y = 0; y < gradient.size(); ++y) expected[sources[y]] += gradient[y];
  const Tensor input_gradient = rig.result(c.rows, c.input);
  rig->run(op::MaxPoolGradient{c.window, winners, rig.put(gradient, c.rows, output.shape), input_gradient});
  EXPECT_TRUE(are_close(rig.get(input_gradient), expected));
}

TEST_P(ImageConformance, MaxPoolTakesTheFirstOfEqualsAndPassesNan) {
  for (const WindowCase& c : {WindowCase{0, {3, 4, 4}, 0, {2, 2}}, WindowCase{3, {1, 7, 5}, 0, {2, 2}},
                              WindowCase{9, {32, 28, 28}, 0, {2, 2}}, WindowCase{2, {19, 8, 11}, 0, {3, 3}},
                              WindowCase{2, {70, 9, 8}, 0, {3, 2, 1}}}) {
    Floats input = random_floats(c.rows * c.input.size(), 1, 3);
    for (float& value : input) value = std::round(value);
    check_max_pool(rig_, c, input);
    for (std::size_t at = 0; at < input.size(); at += 101) input[at] = kNan;
    check_max_pool(rig_, c, input);
  }
}

TEST_P(ImageConformance, AveragePoolAndItsGradientMatchTheReference) {
  constexpr std::size_t kRows = 3;
  constexpr Shape kShape{19, 3, 5};
  const Floats input = random_floats(kRows * kShape.size(), 1);
  const Floats gradient = random_floats(kRows * kShape.channels, 2);
  Doubles means(gradient.size());
  Doubles shares;
  for (std::size_t at = 0; at < input.size(); ++at) {
    const std::size_t mean = at / kShape.size() * kShape.channels + at % kShape.channels;
    means[mean] += input[at] / 15.0;
    shares.push_back(gradient[mean] / 15.0);
  }
  const Matrix output = rig_.result(kRows, kShape.channels);
  rig_->run(op::AveragePool{rig_.put(input, kRows, kShape), output});
  EXPECT_TRUE(are_close(rig_.get(output), means));
  const Tensor input_gradient = rig_.result(kRows, kShape);
  rig_->run(op::AveragePoolGradient{rig_.put(gradient, kRows, kShape.channels), input_gradient});
  EXPECT_TRUE(are_close(rig_.get(input_gradient), shares));
}

struct BatchNormReference {
  /// With no `groups`, it uses the running statistics.
  BatchNormReference(std::size_t samples, Shape of_one, const std::vector<Range>& groups, float shift = 0)
      : rows(samples), shape(of_one) {
    for (float& value : input) value += shift;
    for (float& variance : running_variance) variance += 1.5F;
    for (std::size_t channel = 0; channel < shape.channels; ++channel) {
      for (const Range group : groups) add(group, channel, true);
      if (groups.empty() && rows > 0) add({0, rows}, channel, false);
    }
  }

  void add(Range group, std::size_t channel, bool measures) {
    std::vector<std::size_t> places;
    for (std::size_t at = group.begin * shape.size() + channel; at < group.end * shape.size(); at += shape.channels)
      places.push_back(at);
    const auto count = static_cast<double>(places.size());
    const auto mean_of = [&](const auto& term) {
      double total = 0;
      for (const std::size_t at : places) total += term(at);
      return total / count;
    };
    const double mean = measures ? mean_of([&](std::size_t at) { return input[at]; }) : running_mean[channel];
    const double variance =
        measures ? mean_of([&](std::size_t at) { return std::pow(input[at] - mean, 2); }) : running_variance[channel];
    const double stddev = std::sqrt(variance + 1e-5);
    const auto normal = [&](std::size_t at) { return (input[at] - mean) / stddev; };
    const double through_mean = mean_of([&](std::size_t at) { return output_gradient[at]; });
    const double through_variance = mean_of([&](std::size_t at) { return output_gradient[at] * normal(at); });
    for (const std::size_t at : places) {
      output[at] = normal(at) * weight[channel] + bias[channel];
      input_gradient[at] = weight[channel] / stddev *
                           (output_gradient[at] - (measures ? through_mean + normal(at) * through_variance : 0));
    }
    const double samples = measures ? static_cast<double>(group.size()) : 0;
    sums[channel] += count * through_variance;
    sums[shape.channels + channel] += count * through_mean;
    sums[2 * shape.channels + channel] += samples * mean;
    if (measures) sums[3 * shape.channels + channel] += samples * variance * count / (count - 1);
  }

  std::size_t rows;
  Shape shape;
  Floats input = random_floats(rows * shape.size(), 1, 3);
  Floats output_gradient = random_floats(input.size(), 2);
  Floats weight = random_floats(shape.channels, 3);
  Floats bias = random_floats(shape.channels, 4);
  Floats running_mean = random_floats(shape.channels, 5);
  Floats running_variance = random_floats(shape.channels, 6);
  Doubles output = Doubles(input.size());
  Doubles input_gradient = Doubles(input.size());
  Doubles sums = Doubles(4 * shape.channels);  ///< The two gradients, and then the two statistics.
};

void check_batch_norm(BackendRig& rig, const BatchNormReference& r, std::optional<NormGroups> groups,
                      double tolerance = 1e-5) {
  SCOPED_TRACE(testing::Message() << r.rows << " of " << r.shape.text());
  const Tensor input = rig.put(r.input, r.rows, r.shape);
  const op::NormView<const float> layer{rig.put(r.weight).data(), rig.put(r.bias).data()};
  const op::NormSource source{groups,
                              {rig.put(r.running_mean).data(), rig.put(r.running_variance).data()},
                              rig.result(r.rows, r.shape.channels).data};
  const Tensor result = rig.result(r.rows, r.shape);
  rig->run(op::BatchNorm{input, layer, source, Fused::nothing, result});
  EXPECT_TRUE(are_close(rig.get(result), r.output, tolerance));
  rig->run(op::BatchNorm{input, layer, source, Fused::relu, result});
  EXPECT_TRUE(are_close(rig.get(result), rectified(r.output), tolerance));

  const Matrix sums = rig.result(4, r.shape.channels);
  for (double count = 1; const Write write : {Write::replace, Write::add}) {
    rig->run(op::BatchNormGradients{input,
                                    layer.weight,
                                    source,
                                    rig.put(r.output_gradient, r.rows, r.shape),
                                    {sums.row(0), sums.row(1)},
                                    {sums.row(2), sums.row(3)},
                                    result,
                                    write});
    EXPECT_TRUE(are_close(rig.get(result), r.input_gradient, tolerance));
    EXPECT_TRUE(are_close(rig.get(sums), times(r.sums, count++), 10 * tolerance));
  }
}

TEST_P(ImageConformance, BatchNormTreatsEachGroupAloneAndALastSampleJoinsTheGroupBefore) {
  for (const Shape shape : {Shape{7}, Shape{3, 5, 4}, Shape{64, 6, 6}, Shape{150, 2, 1}}) {
    check_batch_norm(rig_, {0, shape, {}}, NormGroups{4});
    check_batch_norm(rig_, {3, shape, {{0, 3}}}, NormGroups{4});
    check_batch_norm(rig_, {9, shape, {{0, 4}, {4, 9}}}, NormGroups{4});
    check_batch_norm(rig_, {11, shape, {{0, 4}, {4, 8}, {8, 11}}}, NormGroups{4});
    for (const std::size_t rows : {1, 5}) check_batch_norm(rig_, {rows, shape, {}}, {});
  }
}

TEST_P(ImageConformance, BatchNormKeepsASmallVarianceBesideALargeMean) {
  check_batch_norm(rig_, {8, {16, 9, 9}, {{0, 8}}, 5000}, NormGroups{8}, 5e-3);
}

}  // namespace
}  // namespace lockstep
