// What follows the layers in a step: the loss, the sums, the gradient scale and the update.

#include "backend/cuda/operations.hpp"
#include "core/error.hpp"

namespace lockstep {

namespace {

template <class Sharing>
void launch_cross_entropy(CudaContext& context, const op::ComputeLoss& call, const LossOperands& operands) {
  const std::size_t classes = call.outputs.columns - call.padding;
  context.launch(call.outputs.rows,
                 CrossEntropyKernel<Sharing>{{}, operands, call.targets.classes, classes, call.smoothing});
}

}  // namespace

void compute(CudaContext& context, const op::ComputeLoss& call) {
  const auto [data, rows, columns, storage] = call.outputs;
  const LossOperands operands{in(call.outputs), columns, call.row_losses, out(call.gradient)};
  switch (call.kind) {
    case Loss::ce:
      if (columns >= kBlockThreads * kPack) return launch_cross_entropy<BlockPerItem>(context, call, operands);
      return launch_cross_entropy<WarpPerItem>(context, call, operands);
    case Loss::bce:
      return context.launch(rows, MeanLossKernel<BinaryCrossEntropy>{{}, operands, {call.targets.values}});
    case Loss::mse:
      return context.launch(rows, MeanLossKernel<SquaredError>{{}, operands, {call.targets.values}});
    case Loss::automatic:
      break;
  }
  throw_error(FailureKind::internal, "the loss must be chosen before it is computed");
}

void compute(CudaContext& context, const op::ArgMax& call) {
  context.launch(
      call.values.rows,
      ArgMaxKernel{{}, in(call.values), call.values.columns, call.values.columns - call.padding, call.places});
}

void compute(CudaContext& context, const op::Sum& call) {
  sum_all(context, {{}, {call.values.data()}, call.values.size(), false}, call.total);
}

void compute(CudaContext& context, const op::SumOfSquares& call) {
  sum_all(context, {{}, {call.values.data()}, call.values.size(), true}, call.total);
}

void compute(CudaContext& context, const op::ComputeScaling& call) {
  context.launch(1, ScalingKernel{{}, call.sums, call.clip_norm, call.scaling});
}

void compute(CudaContext& context, const op::Update& call) {
  const auto& [weights, gradients, first_moment, second_moment] = call.view;
  context.launch(pack_count(weights.size()), UpdateKernel{{},
                                                          context.constant(call.rule),
                                                          call.scaling,
                                                          weights.size(),
                                                          gradients,
                                                          weights.data(),
                                                          first_moment,
                                                          second_moment,
                                                          context.rounded_copy(weights.data())});
}

void compute(CudaContext& context, const op::UpdateStatistics& call) {
  context.launch(
      call.values.size(),
      UpdateStatisticsKernel{{}, call.scaling, call.sums, call.kept, call.share, call.offset, call.values.data()});
}

}  // namespace lockstep
