#include "backend/cuda/plain_attention.hpp"

#include "backend/cuda/matmul.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBlockQueries = 256;
constexpr std::size_t kCachedKeysInAShape = 64;  // So that generation does not meet a new shape at each token.

/// A matrix for each head of each sample, or the same rows of each.
struct HeadMatrices {
  Matrix all;
  std::size_t batch_stride;

  HeadMatrices from_row(std::size_t row) const { return {all.part({row, all.rows}), batch_stride}; }
  LtLayout layout(bool transposed = false) const { return {all.storage, all.columns, batch_stride, transposed}; }
};

class PlainAttention {
 public:
  PlainAttention(CudaContext& context, const op::AttentionInputs& inputs, std::size_t rows, float* cache)
      : context_(context),
        inputs_(inputs),
        length_(inputs.sequences.length),
        matrices_(rows / length_ * inputs.heads.count),
        width_(round_up(inputs.heads.width, kPack)),
        keys_(inputs.sequences.first_position + length_),
        padded_keys_(round_up(keys_, cache != nullptr ? kCachedKeysInAShape : kPack)),
        storage_(inputs.values.storage) {
    const op::QueryKeyValue<const float>& given = inputs.values;
    query_ = split(like_queries(given.query_stride), {given.query, storage_});
    key_ = split_keys(given.key, cache);
    value_ = split_keys(given.value, cache == nullptr ? nullptr : cache + kv_columns());
  }

  void attend(Matrix output, float* logsumexps) {
    const HeadMatrices mixed = take(length_, width_, storage_);
    for_each_block([&](ScoreBlock block, const HeadMatrices& scores) {
      const HeadMatrices weights = take(block.queries, block.keys, storage_);
      block.mask = context_.constant(inputs_.mask);
      context_.launch(scores.all.rows, AttentionSoftmaxKernel{{}, block, in(scores.all), out(weights.all), logsumexps});
      mix(block, weights, value_, mixed);
    });
    merge(like_queries(output.columns), mixed, out(output));
  }

  void take_gradients(const op::AttentionGradients& call) {
    const HeadMatrices gradient = split(like_queries(call.output_gradient.columns), in(call.output_gradient));
    const HeadMatrices of_query = take(length_, width_, storage_);
    const HeadMatrices of_key = take(padded_keys_, width_, Storage::fp32);
    const HeadMatrices of_value = take(padded_keys_, width_, Storage::fp32);
    context_.clear(of_key.all);
    context_.clear(of_value.all);
    for_each_block([&](ScoreBlock block, const HeadMatrices& scores) {
      const HeadMatrices of_weights = score(block, gradient, value_);
      const HeadMatrices weights = take(block.queries, block.keys, storage_);
      const HeadMatrices of_scores = take(block.queries, block.keys, storage_);
      block.mask = context_.constant(inputs_.mask);
      context_.launch(
          scores.all.rows,
          AttentionSoftmaxGradientKernel{
              {}, block, in(scores.all), call.logsumexps, in(of_weights.all), out(weights.all), out(of_scores.all)});
      add_to_keys(block, weights, gradient, of_value);
      add_to_keys(block, of_scores, query_, of_key);
      mix(block, of_scores, key_, of_query);
    });
    const op::QueryKeyValue<float>& wanted = call.gradients;
    merge(like_queries(wanted.query_stride), of_query, {wanted.query, wanted.storage});
    merge(like_keys(wanted.key_stride), of_key, {wanted.key, wanted.storage});
    merge(like_keys(wanted.key_stride), of_value, {wanted.value, wanted.storage});
  }

 private:
  std::size_t kv_columns() const { return inputs_.heads.kv_count * inputs_.heads.width; }

  HeadLayout like_queries(std::size_t row_stride) const {
    return {length_, row_stride, inputs_.heads.count, 1, inputs_.heads.width, length_, width_};
  }

  HeadLayout like_keys(std::size_t row_stride) const {
    const op::Heads heads = inputs_.heads;
    return {keys_, row_stride, heads.count, heads.count / heads.kv_count, heads.width, padded_keys_, width_};
  }

  HeadMatrices take(std::size_t rows, std::size_t columns, Storage storage) {
    return {context_.scratch(matrices_ * rows, columns, storage), rows * columns};
  }

  HeadMatrices split(const HeadLayout& layout, In tokens) {
    const HeadMatrices heads = take(layout.padded_length, width_, storage_);
    context_.launch(row_packs(heads.all), SplitHeadsKernel{{}, layout, tokens, out(heads.all)});
    return heads;
  }

  HeadMatrices split_keys(const float* fresh, float* cache) {
    const std::size_t step = inputs_.values.key_stride;
    if (cache == nullptr) return split(like_keys(step), {fresh, storage_});
    float* const end = cache + inputs_.sequences.first_position * 2 * kv_columns();
    context_.launch(length_ * pack_count(kv_columns()), CacheKernel{{}, {fresh, storage_}, step, kv_columns(), {end}});
    return split(like_keys(2 * kv_columns()), {cache});
  }

  void merge(const HeadLayout& layout, const HeadMatrices& heads, Out tokens) {
    if (tokens.data == nullptr) return;
    context_.launch(matrices_ / layout.group * layout.length * pack_count(layout.width),
                    MergeHeadsKernel{{}, layout, in(heads.all), tokens});
  }

  /// Calls `body(block, scores)`. The longest block comes first, so that scratch memory grows once.
  template <class Body>
  void for_each_block(const Body& body) {
    const float scale = inputs_.heads.scale();
    for (std::size_t index = ceil_div(length_, kBlockQueries); index-- > 0;) {
      const std::size_t first = index * kBlockQueries;
      const std::size_t end = std::min(first + kBlockQueries, length_);
      const std::size_t keys =
          end == length_ || !inputs_.is_causal ? padded_keys_ : round_up(inputs_.sequences.first_position + end, kPack);
      const ScoreBlock block{inputs_.sequences, inputs_.heads.count, first,  end - first, keys, scale,
                             inputs_.window,    inputs_.is_causal,   nullptr};
      const CudaContext::ScratchScope scope(context_);
      body(block, score(block, query_, key_));
    }
  }

  /// [queries x keys] = like_queries * like_keys^T
  HeadMatrices score(const ScoreBlock& block, const HeadMatrices& queries, const HeadMatrices& keys) {
    const HeadMatrices scores = take(block.queries, block.keys, Storage::fp32);
    multiply(context_,
             {block.queries, block.keys, width_, queries.layout(), keys.layout(true), scores.layout(), matrices_},
             {queries.from_row(block.first_query).all.data, keys.all.data, scores.all.data});
    return scores;
  }

  /// like_queries = scores * like_keys
  void mix(const ScoreBlock& block, const HeadMatrices& scores, const HeadMatrices& keys, const HeadMatrices& result) {
    multiply(context_, {block.queries, width_, block.keys, scores.layout(), keys.layout(), result.layout(), matrices_},
             {scores.all.data, keys.all.data, result.from_row(block.first_query).all.data});
  }

  /// like_keys += scores^T * like_queries
  void add_to_keys(const ScoreBlock& block, const HeadMatrices& scores, const HeadMatrices& queries,
                   const HeadMatrices& result) {
    multiply(
        context_,
        {block.keys, width_, block.queries, scores.layout(true), queries.layout(), result.layout(), matrices_, true},
        {scores.all.data, queries.from_row(block.first_query).all.data, result.all.data});
  }

  CudaContext& context_;
  const op::AttentionInputs& inputs_;
  std::size_t length_;
  std::size_t matrices_;
  std::size_t width_;
  std::size_t keys_;
  std::size_t padded_keys_;
  Storage storage_;
  HeadMatrices query_{};
  HeadMatrices key_{};  ///< Repeated for the heads that share them, like the values.
  HeadMatrices value_{};
};

}  // namespace

void attend_plainly(CudaContext& context, const op::Attend& call) {
  const CudaContext::ScratchScope scope(context);
  PlainAttention(context, call.inputs, call.output.rows, call.cache).attend(call.output, call.logsumexps);
}

void take_attention_gradients_plainly(CudaContext& context, const op::AttentionGradients& call) {
  const CudaContext::ScratchScope scope(context);
  PlainAttention(context, call.inputs, call.output_gradient.rows, nullptr).take_gradients(call);
}

}  // namespace lockstep
