#include "backend/cuda/padded_attention.hpp"

#include "backend/cuda/operations.hpp"

namespace lockstep {
namespace {

class PaddedLayout {
 public:
  PaddedLayout(CudaContext& context, const op::AttentionInputs& inputs, std::size_t packed_rows)
      : context_(context), inputs_(inputs), packed_rows_(packed_rows) {}

  Matrix take(std::size_t heads) const {
    const op::Sequences& sequences = inputs_.sequences;
    return context_.scratch(sequences.count * sequences.length, heads * inputs_.heads.width, inputs_.values.storage);
  }

  Matrix pad(const float* packed, std::size_t stride, std::size_t heads) const {
    const Matrix padded = take(heads);
    context_.launch(
        row_packs(padded),
        PadSequencesKernel{{}, inputs_.sequences, {packed, padded.storage}, stride, padded.columns, out(padded)});
    return padded;
  }

  Matrix pad(ConstMatrix packed) const { return pad(packed.data, packed.columns, inputs_.heads.count); }

  void unpad(ConstMatrix padded, float* packed, std::size_t stride) const {
    if (packed == nullptr) return;
    context_.launch(
        packed_rows_ * pack_count(padded.columns),
        UnpadSequencesKernel{{}, inputs_.sequences, in(padded), padded.columns, {packed, padded.storage}, stride});
  }

  op::AttentionInputs pad_inputs() const {
    const auto& [heads, sequences, values, mask, window, is_causal] = inputs_;
    const Matrix query = pad(values.query, values.query_stride, heads.count);
    const Matrix key = pad(values.key, values.key_stride, heads.kv_count);
    const Matrix value = pad(values.value, values.key_stride, heads.kv_count);
    return {heads,
            {sequences.length},
            {query.data, key.data, value.data, query.columns, key.columns, values.storage},
            mask,
            window,
            is_causal};
  }

 private:
  CudaContext& context_;
  const op::AttentionInputs& inputs_;
  std::size_t packed_rows_;
};

}  // namespace

void attend_padded(CudaContext& context, const op::Attend& call) {
  const PaddedLayout layout(context, call.inputs, call.output.rows);
  const Matrix output = layout.take(call.inputs.heads.count);
  compute(context, op::Attend{layout.pad_inputs(), output, call.logsumexps});
  layout.unpad(output, call.output.data, call.output.columns);
}

void take_attention_gradients_padded(CudaContext& context, const op::AttentionGradients& call) {
  const PaddedLayout layout(context, call.inputs, call.output.rows);
  const Matrix query = layout.take(call.inputs.heads.count);
  const Matrix key = layout.take(call.inputs.heads.kv_count);
  const Matrix value = layout.take(call.inputs.heads.kv_count);
  compute(context, op::AttentionGradients{layout.pad_inputs(),
                                          call.logsumexps,
                                          layout.pad(call.output_gradient),
                                          {query.data, key.data, value.data, query.columns, key.columns, query.storage},
                                          layout.pad(call.output)});
  layout.unpad(query, call.gradients.query, call.gradients.query_stride);
  layout.unpad(key, call.gradients.key, call.gradients.key_stride);
  layout.unpad(value, call.gradients.value, call.gradients.key_stride);
}

}  // namespace lockstep
