// A block of queries at a time, against all the keys that it may see. Backward works its probabilities out again.
// The scores have a row for each key. So the keys are multiplied where they lie, and the softmax of a vector's worth of
// queries runs down the rows, with no sums across lanes.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBlockQueries = 64;

/// Some queries of one head of one sample.
struct QueryBlock {
  const op::AttentionInputs& inputs;
  std::size_t sample;
  std::size_t head;
  Range queries;

  std::size_t width() const { return inputs.heads.width; }
  float scale() const { return inputs.heads.scale(); }

  std::size_t position(std::size_t i) const { return inputs.sequences.first_position + queries.begin + i; }
  /// The position of the first key that any of its queries sees. Its scores start there.
  std::size_t first_key() const { return op::first_in_window(position(0), inputs.window); }
  std::size_t last_key(std::size_t i) const { return inputs.is_causal ? position(i) : inputs.sequences.length - 1; }
  std::size_t keys() const { return last_key(queries.size() - 1) + 1 - first_key(); }

  /// Of the scores. Whole lanes, so that no row has a tail.
  std::size_t stride() const { return round_up(queries.size(), kLanes); }
  AttentionScores shape() const {
    const std::size_t window = inputs.window > 0 ? inputs.window : std::numeric_limits<std::size_t>::max();
    return {keys(), stride(), last_key(0) - first_key(), window, scale()};
  }

  std::size_t first_row() const { return sample * inputs.sequences.length + queries.begin; }
  std::size_t place_of_sum(std::size_t i) const { return (first_row() + i) * inputs.heads.count + head; }

  /// Where the block starts in a matrix like the queries, and in one like the keys.
  std::size_t query_start(std::size_t row_stride) const { return first_row() * row_stride + head * width(); }
  std::size_t key_start(std::size_t row_stride) const {
    return (sample * inputs.sequences.length + first_key()) * row_stride +
           head / (inputs.heads.count / inputs.heads.kv_count) * width();
  }

  Factor like_queries(const float* all, std::size_t row_stride) const {
    return {all + query_start(row_stride), row_stride};
  }
  Factor query() const { return like_queries(inputs.values.query, inputs.values.query_stride); }
  Factor like_keys(const float* all) const {
    return {all + key_start(inputs.values.key_stride), inputs.values.key_stride};
  }

  /// result [queries x width] = scores^T * like_keys
  Matmul mix(const float* scores, const float* all, float* result, std::size_t row_stride) const {
    return {queries.size(), width(), keys(), {scores, stride(), true}, like_keys(all), result + query_start(row_stride),
            row_stride};
  }

  /// result [keys x width] += scores * right [queries x width]
  Matmul add_to_keys(const float* scores, Factor right, float* result, std::size_t row_stride) const {
    return {keys(),     width(), queries.size(), {scores, stride()}, right, result + key_start(row_stride),
            row_stride, true};
  }

  void drop(float* scores) const {
    const DropoutMask mask = inputs.mask;
    const std::size_t length = inputs.sequences.length;
    const std::size_t in_sample = inputs.heads.count * length * length;
    const std::size_t step = stride();
    for (std::size_t i = 0; mask.rate > 0 && i < queries.size(); ++i) {
      const std::size_t start =
          ((sample * inputs.heads.count + head) * length + queries.begin + i) * length + first_key();
      const std::size_t count = last_key(i) + 1 - first_key();
      for (std::size_t key = 0; key < count; ++key) scores[key * step + i] *= mask.factor(start + key, in_sample);
    }
  }
};

/// One thread's means of working on blocks.
class BlockWorker {
 public:
  BlockWorker(const SimdKernels& kernels, MatmulEngine& engine, Buffer& scratch, const QueryBlock& block)
      : kernels_(kernels), engine_(engine), block_(block) {
    // In doubling sizes, since generation adds a key with each token.
    grow(scratch, (block.width() + 2 * std::bit_ceil(block.keys())) * block.stride() * sizeof(float));
    turned_ = scratch.floats().data();
    scores_ = turned_ + block.width() * block.stride();
    gradients_ = scores_ + block.keys() * block.stride();
  }

  void forward(Matrix output, float* logsumexps) {
    const op::QueryKeyValue<const float>& values = block_.inputs.values;
    PerQuery largest;
    PerQuery sums;
    if (block_.queries.size() == 1 && block_.inputs.mask.rate == 0) {
      attend_with_one_query(output, largest[0], sums[0]);
    } else {
      compare(values.key, block_.query(), scores_);
      kernels_.exponentiate_scores(block_.shape(), scores_, largest.data(), sums.data());
      block_.drop(scores_);
      engine_.multiply(block_.mix(scores_, values.value, output.data, output.columns));
    }
    for (std::size_t i = 0; i < block_.queries.size(); ++i) {
      float* const row = output.data + block_.query_start(output.columns) + i * output.columns;
      map_lanes(
          {0, block_.width()}, row, [share = 1 / sums[i]](const Lanes& sum) -> Lanes { return sum * share; }, row);
      logsumexps[block_.place_of_sum(i)] = largest[i] + std::log(sums[i]);
    }
  }

  void backward(const op::AttentionGradients& call) {
    const op::QueryKeyValue<const float>& values = block_.inputs.values;
    const op::QueryKeyValue<float>& wanted = call.gradients;
    const Factor from_output = block_.like_queries(call.output_gradient.data, call.output_gradient.columns);
    const Factor output = block_.like_queries(call.output.data, call.output.columns);
    PerQuery logsumexps{};
    PerQuery means{};
    // The output is the probabilities' mean of the values, so its product with its gradient is the mean that is needed.
    const auto times = [](const Lanes& left, const Lanes& right) -> Lanes { return left * right; };
    for (std::size_t i = 0; i < block_.queries.size(); ++i) {
      logsumexps[i] = call.logsumexps[block_.place_of_sum(i)];
      means[i] = sum_lanes({0, block_.width()}, times, output.at(i, 0), from_output.at(i, 0));
    }
    compare(values.key, block_.query(), scores_);
    compare(values.value, from_output, gradients_);
    block_.drop(gradients_);
    kernels_.softmax_gradients(block_.shape(), logsumexps.data(), means.data(), scores_, gradients_);
    block_.drop(scores_);
    if (wanted.query != nullptr)
      engine_.multiply(block_.mix(gradients_, values.key, wanted.query, wanted.query_stride));
    if (wanted.key != nullptr)
      engine_.multiply(block_.add_to_keys(gradients_, block_.query(), wanted.key, wanted.key_stride));
    if (wanted.value != nullptr)
      engine_.multiply(block_.add_to_keys(scores_, from_output, wanted.value, wanted.key_stride));
  }

 private:
  using PerQuery = std::array<float, kBlockQueries>;

  /// result [keys x queries] = like_keys * like_queries^T
  void compare(const float* all, Factor like_queries, float* result) {
    const std::size_t stride = block_.stride();
    if (block_.queries.size() < stride) std::fill_n(turned_, block_.width() * stride, 0.0F);
    kernels_.transpose({like_queries.data, block_.queries.size(), block_.width(), like_queries.stride}, turned_,
                       stride);
    engine_.multiply({block_.keys(), stride, block_.width(), block_.like_keys(all), {turned_, stride}, result, stride});
  }

  // As in generation. One query would leave all other lanes idle, so its scores lie in a row.
  void attend_with_one_query(Matrix output, float& largest, float& sum) {
    const op::QueryKeyValue<const float>& values = block_.inputs.values;
    const std::span scores(scores_, block_.keys());
    const Factor keys{block_.like_keys(values.key).data, values.key_stride, true};
    engine_.multiply({1, scores.size(), block_.width(), block_.query(), keys, scores_, scores.size()});
    map_lanes(
        {0, scores.size()}, scores_, [scale = block_.scale()](const Lanes& score) -> Lanes { return score * scale; },
        scores_);
    largest = largest_of(scores);
    sum = kernels_.sum_exponentials(scores, largest, scores_);
    engine_.multiply({1,
                      block_.width(),
                      scores.size(),
                      {scores_, scores.size()},
                      block_.like_keys(values.value),
                      output.data + block_.query_start(output.columns),
                      output.columns});
  }

  const SimdKernels& kernels_;
  MatmulEngine& engine_;
  const QueryBlock& block_;
  float* turned_;  ///< The transpose of the queries, or of the output's gradient.
  float* scores_;
  float* gradients_;
};

/// Calls `body(block, member)`. Each run of `heads_together` heads stays on one thread.
template <class Body>
void for_each_query_block(const Team& team, const op::AttentionInputs& inputs, std::size_t rows,
                          std::size_t heads_together, const Body& body) {
  const std::size_t length = inputs.sequences.length;
  const op::Heads heads = inputs.heads;
  const std::size_t cost = length * (inputs.sequences.first_position + length) * heads.width;
  team.run_members({rows / length * heads.count, cost, heads_together}, [&](Range part, std::size_t member) {
    for (std::size_t head = part.begin; head < part.end; ++head) {
      for_each_run(length, kBlockQueries, [&](Range queries) {
        body(QueryBlock{inputs, head / heads.count, head % heads.count, queries}, member);
      });
    }
  });
}

op::AttentionInputs through_cache(op::AttentionInputs inputs, float* cache) {
  const std::size_t floats = inputs.heads.kv_count * inputs.heads.width;
  const op::QueryKeyValue<const float> fresh = inputs.values;
  for (std::size_t row = 0; row < inputs.sequences.length; ++row) {
    float* const kept = cache + inputs.sequences.position(row) * 2 * floats;
    std::copy_n(fresh.value + row * fresh.key_stride, floats,
                std::copy_n(fresh.key + row * fresh.key_stride, floats, kept));
  }
  inputs.values = {fresh.query, cache, cache + floats, fresh.query_stride, 2 * floats};
  return inputs;
}

}  // namespace

void CpuBackend::compute(const op::Attend& call) {
  const op::AttentionInputs inputs = call.cache == nullptr ? call.inputs : through_cache(call.inputs, call.cache);
  for_each_query_block(team_, inputs, call.output.rows, 1, [&](const QueryBlock& block, std::size_t member) {
    BlockWorker(kernels_, *engines_[member], scratch_[member], block).forward(call.output, call.logsumexps);
  });
}

void CpuBackend::compute(const op::AttentionGradients& call) {
  const op::QueryKeyValue<float> wanted = call.gradients;
  const ConstMatrix output_gradient = call.output_gradient;
  for (float* const sums : {wanted.key, wanted.value}) {
    for (std::size_t row = 0; sums != nullptr && row < output_gradient.rows; ++row)
      std::fill_n(sums + row * wanted.key_stride, call.inputs.heads.kv_count * call.inputs.heads.width, 0.0F);
  }
  // Heads that share their keys add to the same gradients.
  const std::size_t group = call.inputs.heads.count / call.inputs.heads.kv_count;
  for_each_query_block(team_, call.inputs, output_gradient.rows, group,
                       [&](const QueryBlock& block, std::size_t member) {
                         BlockWorker(kernels_, *engines_[member], scratch_[member], block).backward(call);
                       });
}

}  // namespace lockstep
