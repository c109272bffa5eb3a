// Attention is cuDNN's if it can be, and else plain. Either can take the gradients of what the other began.

#include "backend/cuda/operations.hpp"
#include "backend/cuda/padded_attention.hpp"
#include "backend/cuda/plain_attention.hpp"
#include "backend/cuda/trial.hpp"

namespace lockstep {
namespace {

void attend_with_cudnn(CudaContext& context, const LibraryPlan& plan, const op::Attend& call) {
  const op::QueryKeyValue<const float>& values = call.inputs.values;
  context.call(plan, {values.query, values.key, values.value, call.output.data, call.logsumexps,
                      context.scratch<std::byte>(plan.workspace_bytes)});
}

void take_gradients_with_cudnn(CudaContext& context, const LibraryPlan& plan, const op::AttentionGradients& call) {
  const op::QueryKeyValue<const float>& values = call.inputs.values;
  context.call(plan, {values.query, values.key, values.value, call.output.data, call.logsumexps,
                      call.output_gradient.data, call.gradients.query, call.gradients.key, call.gradients.value,
                      context.scratch<std::byte>(plan.workspace_bytes)});
}

CudnnAttention problem_of(const op::AttentionInputs& inputs, std::size_t samples, bool gradients) {
  return {gradients,
          samples,
          inputs.sequences.length,
          inputs.heads,
          inputs.values.query_stride,
          inputs.values.key_stride,
          inputs.is_causal};
}

/// Null if there is none.
const char* obstacle_to_cudnn(const CudaContext& context, const op::AttentionInputs& inputs) {
  constexpr std::size_t kWorkspacesInAGpu = 8;
  if (inputs.values.storage != Storage::bf16) return "cuDNN's needs --precision bf16-mixed";
  if (inputs.mask.rate > 0)
    return "cuDNN's dropout would depend on the rank count. To turn that dropout off, give attention-dropout=0, as in "
           "--model gpt2:attention-dropout=0";
  if (inputs.window > 0 && inputs.window < inputs.sequences.length) return "cuDNN's is not set up for a sliding window";
  if (inputs.heads.width % kPack != 0) return "cuDNN's needs heads whose width is a multiple of 8";
  if (max_workspace_bytes(problem_of(inputs, 1, /*gradients=*/true)) > context.total_bytes() / kWorkspacesInAGpu)
    return "cuDNN's would take over an eighth of the GPU's memory for one sequence this long";
  return nullptr;
}

/// Null if this attention is not for cuDNN.
const LibraryPlan* cudnn_plan(CudaContext& context, const op::AttentionInputs& inputs, ConstMatrix output,
                              bool gradients) {
  // A model's last layer gives fp32, whatever it takes.
  if (!context.settings().tunes || output.storage != inputs.values.storage) return nullptr;
  const char* const obstacle = obstacle_to_cudnn(context, inputs);
  if (obstacle == nullptr) return context.plan(problem_of(inputs, output.rows / inputs.sequences.length, gradients));
  context.note(std::string("attention runs on matmuls, which is slower, since ") + obstacle);
  return nullptr;
}

template <class T>
op::QueryKeyValue<T> from_row(op::QueryKeyValue<T> three, std::size_t row) {
  const auto move = [&](T*& values, std::size_t stride) {
    values = values == nullptr ? nullptr : advanced(values, row * stride, three.storage);
  };
  move(three.query, three.query_stride);
  move(three.key, three.key_stride);
  move(three.value, three.key_stride);
  return three;
}

/// Calls `body(inputs, rows)` for a few samples at a time, since either way's scratch memory is larger than a sample's
/// activations.
template <class Body>
void for_each_part(CudaContext& context, const op::AttentionInputs& all, std::size_t rows, const Body& body) {
  constexpr std::size_t kMaxWorkspaceBytes = std::size_t{512} << 20;
  const std::size_t length = all.sequences.length;
  const std::size_t for_one =
      max_workspace_bytes(problem_of(all, 2, true)) - max_workspace_bytes(problem_of(all, 1, true));
  for_each_run(rows / length, std::max<std::size_t>(kMaxWorkspaceBytes / for_one, 1), [&](Range samples) {
    const CudaContext::ScratchScope scope(context);
    op::AttentionInputs inputs = all;
    inputs.values = from_row(all.values, samples.begin * length);
    inputs.mask.first_row += samples.begin;
    body(inputs, Range{samples.begin * length, samples.end * length});
  });
}

/// Queries, keys and values with the real ones' strides, each in memory of its own.
struct TrialTriple {
  TrialTriple(Trial& trial, const op::QueryKeyValue<const float>& like, std::size_t rows) {
    const std::array steps{like.query_stride, like.key_stride, like.key_stride};
    for (std::size_t i = 0; i < steps.size(); ++i) matrices[i] = trial.random({nullptr, rows, steps[i], like.storage});
  }

  template <class T>
  op::QueryKeyValue<T> view() const {
    const auto& [query, key, value] = matrices;
    return {query.data, key.data, value.data, query.columns, key.columns, query.storage};
  }

  std::array<Matrix, 3> matrices;
};

op::Attend random_call(Trial& trial, const op::AttentionInputs& like, ConstMatrix output) {
  op::AttentionInputs inputs = like;
  inputs.values = TrialTriple(trial, like.values, output.rows).view<const float>();
  return {inputs, trial.random(output), trial.random({nullptr, output.rows, like.heads.count}).data};
}

void try_attention(CudaContext& context, Trial& trial, const LibraryPlan& plan, const op::Attend& real) {
  const op::Attend plain = random_call(trial, real.inputs, real.output);
  const ConstMatrix logsumexps{plain.logsumexps, real.output.rows, real.inputs.heads.count};
  const op::Attend tuned{plain.inputs, trial.random(real.output), trial.random(logsumexps).data};
  attend_plainly(context, plain);
  attend_with_cudnn(context, plan, tuned);
  trial.compare("the output", tuned.output, plain.output);
  trial.compare("the softmax's divisor", {tuned.logsumexps, logsumexps.rows, logsumexps.columns}, logsumexps);
}

void try_attention_gradients(CudaContext& context, Trial& trial, const LibraryPlan& plan,
                             const op::AttentionGradients& real) {
  const op::Attend forward = random_call(trial, real.inputs, real.output);
  const TrialTriple plain(trial, real.inputs.values, real.output.rows);
  const TrialTriple tuned(trial, real.inputs.values, real.output.rows);
  for (const TrialTriple& way : {plain, tuned}) {
    for (const Matrix& matrix : way.matrices) context.clear(matrix);  // Neither writes between the rows.
  }
  attend_plainly(context, forward);
  op::AttentionGradients call{forward.inputs, forward.logsumexps, trial.random(real.output), plain.view<float>(),
                              forward.output};
  take_attention_gradients_plainly(context, call);
  call.gradients = tuned.view<float>();
  take_gradients_with_cudnn(context, plan, call);
  constexpr std::array kNames{"the queries' gradient", "the keys' gradient", "the values' gradient"};
  for (std::size_t i = 0; i < kNames.size(); ++i) trial.compare(kNames[i], tuned.matrices[i], plain.matrices[i]);
}

void attend(CudaContext& context, const op::Attend& call) {
  const LibraryPlan* const plan =
      call.cache == nullptr ? cudnn_plan(context, call.inputs, call.output, false) : nullptr;
  if (plan != nullptr &&
      Trial::accepts(context, *plan, [&](Trial& trial) { try_attention(context, trial, *plan, call); }))
    return attend_with_cudnn(context, *plan, call);
  attend_plainly(context, call);
}

void take_gradients(CudaContext& context, const op::AttentionGradients& call) {
  const bool wants_all =
      call.gradients.query != nullptr && call.gradients.key != nullptr && call.gradients.value != nullptr;
  const LibraryPlan* const plan = wants_all ? cudnn_plan(context, call.inputs, call.output_gradient, true) : nullptr;
  if (plan != nullptr &&
      Trial::accepts(context, *plan, [&](Trial& trial) { try_attention_gradients(context, trial, *plan, call); }))
    return take_gradients_with_cudnn(context, *plan, call);
  take_attention_gradients_plainly(context, call);
}

}  // namespace

void compute(CudaContext& context, const op::Attend& call) {
  if (call.output.rows == 0) return;
  if (call.inputs.sequences.places != nullptr) return attend_padded(context, call);
  for_each_part(context, call.inputs, call.output.rows, [&](const op::AttentionInputs& inputs, Range rows) {
    attend(context, {inputs, call.output.part(rows), call.logsumexps + rows.begin * inputs.heads.count, call.cache});
  });
}

void compute(CudaContext& context, const op::AttentionGradients& call) {
  if (call.output_gradient.rows == 0) return;
  if (call.inputs.sequences.places != nullptr) return take_attention_gradients_padded(context, call);
  for_each_part(context, call.inputs, call.output_gradient.rows, [&](const op::AttentionInputs& inputs, Range rows) {
    take_gradients(context, {inputs, call.logsumexps + rows.begin * inputs.heads.count, call.output_gradient.part(rows),
                             from_row(call.gradients, rows.begin), call.output.part(rows)});
  });
}

}  // namespace lockstep
