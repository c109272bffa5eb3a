// A block of queries at a time, against all the keys that it may see. Backward works its probabilities out again.

#include <algorithm>
#include <cmath>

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
  float scale() const { return 1 / std::sqrt(static_cast<float>(width())); }

  std::size_t position(std::size_t i) const { return inputs.sequences.first_position + queries.begin + i; }
  /// The position of the first key that any of its queries sees. Its scores start there.
  std::size_t first_key() const { return op::first_in_window(position(0), inputs.window); }
  std::size_t keys() const { return keys_for(queries.size() - 1).end; }
  /// Those among its scores that query `i` sees.
  Range keys_for(std::size_t i) const {
    return {op::first_in_window(position(i), inputs.window) - first_key(), position(i) + 1 - first_key()};
  }

  /// Of the scores. Whole lanes, so that no row has a tail.
  std::size_t stride() const { return round_up(keys(), kLanes); }

  std::size_t first_row() const { return sample * inputs.sequences.length + queries.begin; }
  std::size_t place_of_sum(std::size_t i) const { return (first_row() + i) * inputs.heads.count + head; }

  /// Where the block starts in a matrix like the queries, and in one like the keys.
  std::size_t query_start(std::size_t row_stride) const { return first_row() * row_stride + head * width(); }
  std::size_t key_start(std::size_t row_stride) const {
    return (sample * inputs.sequences.length + first_key()) * row_stride +
           head / (inputs.heads.count / inputs.heads.kv_count) * width();
  }

  Factor query() const {
    return {inputs.values.query + query_start(inputs.values.query_stride), inputs.values.query_stride};
  }
  Factor like_keys(const float* all, bool transposed = false) const {
    return {all + key_start(inputs.values.key_stride), inputs.values.key_stride, transposed};
  }

  /// scores [queries x keys] = left [queries x width] * like_keys^T
  Matmul scores(Factor left, const float* all, float* result) const {
    return {queries.size(), keys(), width(), left, like_keys(all, true), result, stride()};
  }

  /// result [queries x width] = scores * like_keys
  Matmul mix(const float* scores, const float* all, float* result, std::size_t row_stride) const {
    return {queries.size(), width(), keys(), {scores, stride()}, like_keys(all), result + query_start(row_stride),
            row_stride};
  }

  /// result [keys x width] += scores^T * right [queries x width]
  Matmul add_to_keys(const float* scores, Factor right, float* result, std::size_t row_stride) const {
    return {keys(),     width(), queries.size(), {scores, stride(), true}, right, result + key_start(row_stride),
            row_stride, true};
  }

  /// Makes query `i`'s scores exp(scale * score - offset), and 0 for the keys that it does not see.
  void exponentiate(std::size_t i, float offset, float* row) const {
    const auto term = [factor = scale(), offset](const Lanes& score) -> Lanes {
      return (factor * score - offset).exp();
    };
    const Range seen = keys_for(i);
    map_lanes({0, round_up(seen.end, kLanes)}, row, term, row);
    std::fill(row, row + seen.begin, 0.0F);
    std::fill(row + seen.end, row + stride(), 0.0F);
  }

  void drop(std::size_t i, float* row) const {
    const DropoutMask mask = inputs.mask;
    const std::size_t length = inputs.sequences.length;
    const std::size_t start =
        ((sample * inputs.heads.count + head) * length + queries.begin + i) * length + first_key();
    const std::size_t in_sample = inputs.heads.count * length * length;
    const std::size_t count = mask.rate > 0 ? keys_for(i).end : 0;
    for (std::size_t key = 0; key < count; ++key) row[key] *= mask.factor(start + key, in_sample);
  }
};

/// Calls `body(block, member)`. Heads that share their keys stay on one thread, which adds up their gradients in order.
template <class Body>
void for_each_query_block(const Team& team, const op::AttentionInputs& inputs, std::size_t rows, const Body& body) {
  const std::size_t length = inputs.sequences.length;
  const op::Heads heads = inputs.heads;
  const std::size_t group = heads.count / heads.kv_count;
  team.run_members(
      {rows / length * heads.kv_count, group * length * (inputs.sequences.first_position + length) * heads.width},
      [&](Range part, std::size_t member) {
        for (std::size_t head = part.begin * group; head < part.end * group; ++head) {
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

/// From the probabilities and their gradients, leaves the probabilities that were kept and the scores' gradients.
void softmax_backward(const QueryBlock& block, std::size_t i, float* probabilities, float* gradients) {
  const Range all{0, block.stride()};
  std::fill(gradients + block.keys_for(i).end, gradients + all.end, 0.0F);
  block.drop(i, gradients);
  const auto times = [](const Lanes& left, const Lanes& right) -> Lanes { return left * right; };
  const float mean = sum_lanes(all, times, probabilities, gradients);
  const auto through = [mean, scale = block.scale()](const Lanes& probability, const Lanes& gradient) -> Lanes {
    return probability * (gradient - mean) * scale;
  };
  map_lanes(all, gradients, through, probabilities, gradients);
  block.drop(i, probabilities);
}

}  // namespace

void CpuBackend::compute(const op::Attend& call) {
  const op::AttentionInputs inputs = call.cache == nullptr ? call.inputs : through_cache(call.inputs, call.cache);
  for_each_query_block(team_, inputs, call.output.rows, [&](const QueryBlock& block, std::size_t member) {
    grow(scratch_[member], kBlockQueries * block.stride() * sizeof(float));
    float* const scores = scratch_[member].floats().data();
    engines_[member]->multiply(block.scores(block.query(), inputs.values.key, scores));
    for (std::size_t i = 0; i < block.queries.size(); ++i) {
      float* const row = scores + i * block.stride();
      const float largest = block.scale() * largest_of(slice(std::span(row, block.keys()), block.keys_for(i)));
      block.exponentiate(i, largest, row);
      const float sum = sum_lanes({0, block.stride()}, kUnchanged, row);
      map_lanes(
          {0, block.stride()}, row, [share = 1 / sum](const Lanes& term) -> Lanes { return term * share; }, row);
      call.logsumexps[block.place_of_sum(i)] = largest + std::log(sum);
      block.drop(i, row);
    }
    engines_[member]->multiply(block.mix(scores, inputs.values.value, call.output.data, call.output.columns));
  });
}

void CpuBackend::compute(const op::AttentionGradients& call) {
  const op::QueryKeyValue<const float> values = call.inputs.values;
  const op::QueryKeyValue<float> wanted = call.gradients;
  const ConstMatrix output_gradient = call.output_gradient;
  for (float* const sums : {wanted.key, wanted.value}) {
    for (std::size_t row = 0; sums != nullptr && row < output_gradient.rows; ++row)
      std::fill_n(sums + row * wanted.key_stride, call.inputs.heads.kv_count * call.inputs.heads.width, 0.0F);
  }
  for_each_query_block(team_, call.inputs, output_gradient.rows, [&](const QueryBlock& block, std::size_t member) {
    MatmulEngine& engine = *engines_[member];
    grow(scratch_[member], 2 * kBlockQueries * block.stride() * sizeof(float));
    float* const probabilities = scratch_[member].floats().data();
    float* const gradients = probabilities + kBlockQueries * block.stride();
    const Factor from_output{output_gradient.data + block.query_start(output_gradient.columns),
                             output_gradient.columns};
    engine.multiply(block.scores(block.query(), values.key, probabilities));
    engine.multiply(block.scores(from_output, values.value, gradients));
    for (std::size_t i = 0; i < block.queries.size(); ++i) {
      block.exponentiate(i, call.logsumexps[block.place_of_sum(i)], probabilities + i * block.stride());
      softmax_backward(block, i, probabilities + i * block.stride(), gradients + i * block.stride());
    }
    if (wanted.query != nullptr) engine.multiply(block.mix(gradients, values.key, wanted.query, wanted.query_stride));
    if (wanted.key != nullptr)
      engine.multiply(block.add_to_keys(gradients, block.query(), wanted.key, wanted.key_stride));
    if (wanted.value != nullptr)
      engine.multiply(block.add_to_keys(probabilities, from_output, wanted.value, wanted.key_stride));
  });
}

}  // namespace lockstep
