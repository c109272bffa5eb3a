// The operations of language models. Each is held to its definition in doubles, and its gradient to that one's slope.

#include <numeric>

#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

Doubles widened(const Floats& values) { return {values.begin(), values.end()}; }

/// By finite differences, the gradient of `function`'s input from that of its output. It tries some of the places.
template <class Function>
void expect_gradient(const Floats& actual, const Function& function, const Floats& input,
                     const Floats& output_gradient) {
  constexpr double kNudge = 1e-5;
  const auto height = [&](std::size_t at, double nudge) {
    Doubles nudged = widened(input);
    nudged[at] += nudge;
    const Doubles output = function(nudged);
    return std::inner_product(output.begin(), output.end(), output_gradient.begin(), 0.0);
  };
  for (std::size_t at = 0; at < input.size(); at += 1 + input.size() / 23) {
    EXPECT_NEAR(actual.at(at), (height(at, kNudge) - height(at, -kNudge)) / (2 * kNudge), 2e-5) << "element " << at;
  }
}

struct AttentionCase {
  std::size_t samples;
  std::size_t length;
  op::Heads heads;
  DropoutMask mask;
  std::size_t window = 0;

  std::size_t rows() const { return samples * length; }
  std::size_t outputs() const { return heads.count * heads.width; }
  std::size_t columns() const { return outputs() + 2 * heads.kv_count * heads.width; }

  template <class T>
  op::QueryKeyValue<T> split(T* packed) const {
    return {packed, packed + outputs(), packed + outputs() + heads.kv_count * heads.width, columns(), columns()};
  }

  Doubles operator()(const Doubles& packed) const {
    const op::QueryKeyValue<const double> all = split(packed.data());
    Doubles output(rows() * outputs());
    for (std::size_t pair = 0; pair < rows() * heads.count; ++pair) {
      const std::size_t row = pair / heads.count, head = pair % heads.count, place = row % length;
      const double* const query = all.query + row * columns() + head * heads.width;
      const auto start = [&](std::size_t key) {
        return (row - place + key) * columns() + head * heads.kv_count / heads.count * heads.width;
      };
      Doubles terms;
      for (std::size_t key = 0; key <= place; ++key)
        terms.push_back(std::exp(std::inner_product(query, query + heads.width, all.key + start(key), 0.0) /
                                 std::sqrt(heads.width)));
      if (window > 0 && place >= window) std::fill(terms.begin(), terms.end() - static_cast<std::ptrdiff_t>(window), 0);
      const double total = std::reduce(terms.begin(), terms.end());
      for (std::size_t key = 0; key <= place; ++key) {
        const double kept = mask.factor(((row / length * heads.count + head) * length + place) * length + key,
                                        heads.count * length * length);
        for (std::size_t i = 0; i < heads.width; ++i)
          output[pair * heads.width + i] += kept * terms[key] / total * all.value[start(key) + i];
      }
    }
    return output;
  }
};

TEST_P(SequenceConformance, AttentionAndItsGradientsMatchTheReference) {
  for (const AttentionCase& c : {AttentionCase{1, 1, {1, 1, 1}}, AttentionCase{3, 5, {6, 2, 3}, {{7}, 0.3F, 2}},
                                 AttentionCase{2, 67, {2, 1, 16}}, AttentionCase{1, 130, {1, 1, 5}, {{7}, 0.5F}},
                                 AttentionCase{2, 140, {2, 1, 4}, {{7}, 0.2F}, 19}}) {
    SCOPED_TRACE(c.length);
    const Floats input = random_floats(c.rows() * c.columns(), 1, 2);
    const op::AttentionInputs inputs{
        c.heads, {c.length}, c.split<const float>(rig_.put(input).data()), c.mask, c.window};
    const Matrix output = rig_.result(c.rows(), c.outputs());
    float* const logsumexps = rig_.result(c.rows(), c.heads.count).data;
    rig_->run(op::Attend{inputs, output, logsumexps});
    EXPECT_TRUE(are_close(rig_.get(output), c(widened(input)), 1e-5));

    const Floats output_gradient = random_floats(output.size(), 2);
    const Matrix gradient = rig_.result(c.rows(), c.columns());
    rig_->run(op::AttentionGradients{inputs, logsumexps, rig_.put(output_gradient, c.rows(), c.outputs()),
                                     c.split(gradient.data), output});
    expect_gradient(rig_.get(gradient), c, input, output_gradient);
  }
}

TEST_P(SequenceConformance, AttentionContinuesFromItsKvCache) {
  const AttentionCase c{1, 80, {4, 2, 6}, {}, 7};
  const Floats input = random_floats(c.rows() * c.columns(), 1, 2);
  const Matrix packed = rig_.put(input, c.rows(), c.columns());
  const Matrix output = rig_.result(c.rows(), c.outputs());
  float* const cache = rig_.result(c.rows(), c.columns() - c.outputs()).data;
  for (const Range run : {Range{0, 9}, Range{9, 10}, Range{10, 80}}) {
    rig_->run(op::Attend{{c.heads, {run.size(), run.begin}, c.split<const float>(packed.row(run.begin)), {}, c.window},
                         output.part(run),
                         rig_.result(run.size(), c.heads.count).data,
                         cache});
  }
  EXPECT_TRUE(are_close(rig_.get(output), c(widened(input)), 1e-5));
}

TEST_P(SequenceConformance, RmsNormAndItsGradientsMatchTheReference) {
  constexpr std::size_t kRows = 3, kColumns = 19;
  const Floats input = random_floats(kRows * kColumns, 1);
  const Floats weight = random_floats(kColumns, 2);
  const auto norm = [](const Doubles& x, const Doubles& by) {
    Doubles y;
    for (std::size_t at = 0; at < x.size(); ++at) {
      const double* const row = &x[at - at % kColumns];
      y.push_back(x[at] * by[at % kColumns] /
                  std::sqrt(std::inner_product(row, row + kColumns, row, 0.0) / kColumns + 0.25));
    }
    return y;
  };
  const Matrix x = rig_.put(input, kRows, kColumns);
  const Matrix result = rig_.result(kRows, kColumns);
  rig_->run(op::RmsNorm{x, rig_.put(weight).data(), 0.25F, result});
  EXPECT_TRUE(are_close(rig_.get(result), norm(widened(input), widened(weight))));

  const Floats gradient = random_floats(input.size(), 3);
  const Matrix weight_gradient = rig_.result(1, kColumns);
  rig_->run(op::RmsNormGradients{x, rig_.put(weight).data(), 0.25F, rig_.put(gradient, kRows, kColumns),
                                 weight_gradient.data, result});
  expect_gradient(
      rig_.get(result), [&](const Doubles& nudged) { return norm(nudged, widened(weight)); }, input, gradient);
  expect_gradient(
      rig_.get(weight_gradient), [&](const Doubles& nudged) { return norm(widened(input), nudged); }, weight, gradient);
}

TEST_P(SequenceConformance, RotaryPositionsPairElementsHalfAHeadApart) {
  constexpr std::size_t kRows = 6, kColumns = 8;
  const Floats frequencies{1, 0.25F};
  const Floats input = random_floats(kRows * kColumns, 1);
  Doubles expected;
  for (std::size_t at = 0; at < input.size(); ++at) {
    const double angle = static_cast<double>(5 + at / kColumns % 3) * frequencies[at % 2];
    expected.push_back(input[at] * std::cos(angle) + (at % 4 < 2 ? -input[at + 2] : input[at - 2]) * std::sin(angle));
  }
  const Matrix output = rig_.result(kRows, kColumns);
  rig_->run(op::Rotate{rig_.put(input, kRows, kColumns), {3, 5}, frequencies, output});
  EXPECT_TRUE(are_close(rig_.get(output), expected));
}

TEST_P(SequenceConformance, EmbeddingsTakeRowsAndAddUpTheirGradients) {
  const Matrix table = rig_.put({1, 2, 3, 4, 5, 6}, 3, 2);
  const op::Lookup by_id{rig_.put(std::vector<std::int32_t>{2, 0, 2, 2}).data()};
  const op::Lookup by_position{nullptr, {2, 1}};
  const Matrix output = rig_.result(4, 2);
  rig_->run(op::Embed{by_position, table, output});
  EXPECT_EQ(rig_.get(output), (Floats{3, 4, 5, 6, 3, 4, 5, 6}));
  rig_->run(op::Embed{by_id, table, output});
  EXPECT_EQ(rig_.get(output), (Floats{5, 6, 1, 2, 5, 6, 5, 6}));
  rig_->run(op::EmbeddingGradient{by_id, output, table});
  EXPECT_EQ(rig_.get(table), (Floats{1, 2, 0, 0, 15, 18}));
  rig_->run(op::EmbeddingGradient{by_position, output, table, Write::add});
  EXPECT_EQ(rig_.get(table), (Floats{1, 2, 10, 12, 21, 26}));
}

TEST_P(SequenceConformance, ThousandsOfTokensAddUpTheirGradients) {
  constexpr std::size_t kTokens = 2500;
  std::vector<std::int32_t> ids;
  Floats gradient;
  Floats expected(40);
  for (std::size_t token = 0; token < kTokens; ++token) {
    ids.push_back(static_cast<std::int32_t>(mix_bits(token) % (1 + token / 70)));  // Some first occur late.
    expected[static_cast<std::size_t>(ids.back())] += gradient.emplace_back(token % 7);
  }
  const Matrix table = rig_.result(expected.size(), 1);
  rig_->run(op::EmbeddingGradient{{rig_.put(ids).data()}, rig_.put(gradient, kTokens, 1), table});
  EXPECT_EQ(rig_.get(table), expected);
}

TEST_P(SequenceConformance, ATableMayHaveRowsForListedTokensAlone) {
  const std::vector<std::int32_t> listed{1, 4, 9};
  const op::Lookup lookup{rig_.put(std::vector<std::int32_t>{9, 0, 1, 5, 9}).data(), {}, listed.data(), listed.size()};
  const Matrix table = rig_.put({1, 2, 3}, 3, 1);
  const Matrix output = rig_.put(Floats(5, 7), 5, 1);
  rig_->run(op::Embed{lookup, table, output});
  EXPECT_EQ(rig_.get(output), (Floats{3, 7, 1, 7, 3}));
  rig_->run(op::EmbeddingGradient{lookup, output, table});
  EXPECT_EQ(rig_.get(table), (Floats{1, 0, 6}));
}

TEST_P(SequenceConformance, ColumnsAreSwappedAndPaddingNeverWins) {
  const Matrix matrix = rig_.put({-1, -2, 0, -4, -5, 0}, 2, 3);
  const Matrix other = rig_.put({-7, -3}, 2, 1);
  const std::vector<std::int32_t> chosen{1};
  rig_->run(op::SwapColumns{matrix, chosen, other});
  EXPECT_EQ(rig_.get(matrix), (Floats{-1, -7, 0, -4, -3, 0}));
  EXPECT_EQ(rig_.get(other), (Floats{-2, -5}));
  rig_->run(op::ArgMax{matrix, other.data, /*padding=*/1});
  EXPECT_EQ(rig_.get(other), (Floats{0, 1}));
}

TEST_P(SequenceConformance, SwiGluAndEitherOfItsGradientsMatchTheReference) {
  constexpr std::size_t kSize = 75;
  const Floats gate = random_floats(kSize, 1, 8);
  const Floats values = random_floats(kSize, 2);
  const Floats gradient = random_floats(kSize, 3);
  Doubles output;
  Doubles of_gate;
  Doubles of_values;
  for (std::size_t at = 0; at < kSize; ++at) {
    const double sigmoid = 1 / (1 + std::exp(-double{gate[at]}));
    output.push_back(gate[at] * sigmoid * values[at]);
    of_gate.push_back(gradient[at] * values[at] * sigmoid * (1 + gate[at] * (1 - sigmoid)));
    of_values.push_back(gradient[at] * gate[at] * sigmoid);
  }
  const auto put = [&](const Floats& floats) { return rig_.put(floats, 3, kSize / 3); };
  const Matrix result = rig_.result(3, kSize / 3);
  rig_->run(op::SwiGlu{put(gate), put(values), result});
  EXPECT_TRUE(are_close(rig_.get(result), output));
  rig_->run(op::SwiGluGradients{put(gate), put(values), put(gradient), result, {}});
  EXPECT_TRUE(are_close(rig_.get(result), of_gate));
  rig_->run(op::SwiGluGradients{put(gate), put(values), put(gradient), {}, result});
  EXPECT_TRUE(are_close(rig_.get(result), of_values));
}

TEST_P(SequenceConformance, DenseWeightsMayBeTransposedAndHaveNoBias) {
  const Matrix input = rig_.put({1, 2}, 1, 2);
  const op::DenseView<const float> layer{rig_.put({1, 2, 3, 4, 5, 6}, 2, 3), nullptr, true};
  const Matrix output = rig_.result(1, 3);
  rig_->run(op::Dense{input, layer, Fused::nothing, output});
  EXPECT_EQ(rig_.get(output), (Floats{9, 12, 15}));
  const Matrix weight_gradient = rig_.result(2, 3);
  rig_->run(op::DenseParameterGradients{input, output, {weight_gradient, nullptr, true}});
  EXPECT_EQ(rig_.get(weight_gradient), (Floats{9, 12, 15, 18, 24, 30}));
  const Matrix input_gradient = rig_.result(1, 2);
  rig_->run(op::DenseInputGradient{input, Fused::nothing, layer, output, input_gradient});
  EXPECT_EQ(rig_.get(input_gradient), (Floats{78, 186}));
  rig_->run(op::Multiply{input_gradient, input, input});
  EXPECT_EQ(rig_.get(input), (Floats{78, 372}));
}

}  // namespace
}  // namespace lockstep
