#include "backend/cuda/operations.hpp"

namespace lockstep {
namespace {

RowNormKernel kernel_of(const op::LayerNorm& call) {
  return {{},
          {true, call.epsilon},
          in(call.input),
          call.layer.weight,
          call.layer.bias,
          call.input.columns,
          out(call.output)};
}

RowNormKernel kernel_of(const op::RmsNorm& call) {
  return {{}, {false, call.epsilon}, in(call.input), call.weight, nullptr, call.input.columns, out(call.output)};
}

// The norm's output may lie where an addend does. Each row then replaces only itself, if all are stored alike.
template <class Norm>
bool add_and_normalize(CudaContext& context, const op::Add& add, const Norm& norm) {
  const Storage storage = norm.output.storage;
  if (add.right.data == nullptr || add.after != Fused::nothing || add.output.data != norm.input.data ||
      add.output.size() != norm.input.size() || add.left.storage != storage || add.right.storage != storage) {
    return false;
  }
  RowNormKernel kernel = kernel_of(norm);
  kernel.addend = in(add.left);
  kernel.other_addend = in(add.right);
  context.launch(norm.input.rows, kernel);
  return true;
}

void take_row_norm_gradients(CudaContext& context, RowNormRule rule, const op::LayerNormGradients& call) {
  const ConstMatrix input = call.input;
  auto* const norms = context.scratch<RowNorm>(input.rows);
  context.launch(input.rows, RowNormGradientKernel{{},
                                                   rule,
                                                   in(input),
                                                   call.weight,
                                                   in(call.output_gradient),
                                                   input.columns,
                                                   norms,
                                                   out(call.input_gradient),
                                                   call.input_write == Write::add});
  sum_columns(context, ColumnTerms::row_norm,
              {{}, in(call.output_gradient), input.columns, {input.rows}, in(input), norms},
              {call.gradients.bias, call.gradients.weight}, call.write);
}

/// What batch norm's two directions have in common.
struct BatchNormLayout {
  BatchNormLayout(CudaContext& context, ConstTensor input, const op::NormSource& source)
      : pixels(input.tokens()), channels(pixels.columns), groups{pixels.rows} {
    moments = {source.running.mean, source.running.variance, 0};
    if (source.groups) {
      groups = {pixels.rows, source.groups->count(input.rows), source.groups->size * input.shape.pixels()};
      moments = {source.saved, source.saved + channels, 2 * channels};
    }
    tables = {context.scratch<float>(entries()), context.scratch<float>(entries())};
    totals = {context.scratch<float>(entries()), context.scratch<float>(entries())};
  }

  std::size_t entries() const { return groups.count * channels; }

  ConstMatrix pixels;
  std::size_t channels;
  RowGroups groups;
  BatchMoments moments{};
  BatchNormTables tables{};
  std::array<float*, 2> totals{};
};

}  // namespace

void compute(CudaContext& context, const op::LayerNorm& call) { context.launch(call.input.rows, kernel_of(call)); }
void compute(CudaContext& context, const op::RmsNorm& call) { context.launch(call.input.rows, kernel_of(call)); }

bool compute_fused(CudaContext& context, const op::Add& first, const op::LayerNorm& second) {
  return add_and_normalize(context, first, second);
}

bool compute_fused(CudaContext& context, const op::Add& first, const op::RmsNorm& second) {
  return add_and_normalize(context, first, second);
}

void compute(CudaContext& context, const op::LayerNormGradients& call) {
  take_row_norm_gradients(context, {true, call.epsilon}, call);
}

void compute(CudaContext& context, const op::RmsNormGradients& call) {
  take_row_norm_gradients(context, {false, call.epsilon}, call.as_layer_norm());
}

void compute(CudaContext& context, const op::GroupNorm& call) {
  const ChannelGroups layout{call.input.shape.pixels(), call.input.shape.channels, call.groups};
  context.launch(
      call.input.rows * call.groups,
      GroupNormKernel{
          {}, layout, in(call.input), call.layer.weight, call.layer.bias, call.epsilon, out(call.output), call.saved});
}

void compute(CudaContext& context, const op::GroupNormGradients& call) {
  const ChannelGroups layout{call.input.shape.pixels(), call.input.shape.channels, call.groups};
  const ConstMatrix gradient = call.output_gradient.tokens();
  const bool learns = call.gradients.weight != nullptr;
  const Matrix terms = learns ? context.scratch(gradient.rows, gradient.columns, Storage::fp32) : Matrix();
  context.launch(
      call.input.rows * call.groups,
      GroupNormGradientKernel{
          {}, layout, in(call.input), call.weight, call.saved, in(gradient), out(call.input_gradient), out(terms)});
  if (!learns) return;
  sum_columns(context, terms, call.gradients.weight, call.write);
  sum_columns(context, gradient, call.gradients.bias, call.write);
}

void compute(CudaContext& context, const op::Softmax& call) {
  context.launch(call.input.rows, SoftmaxKernel{{}, in(call.input), call.input.columns, out(call.output)});
}

void compute(CudaContext& context, const op::SoftmaxGradient& call) {
  context.launch(call.output.rows,
                 SoftmaxGradientKernel{
                     {}, in(call.output), in(call.output_gradient), call.output.columns, out(call.input_gradient)});
}

void compute(CudaContext& context, const op::BatchNorm& call) {
  const BatchNormLayout layout(context, call.input, call.source);
  const auto& [pixels, channels, groups, moments, tables, totals] = layout;
  if (call.source.groups) {
    sum_columns(context, ColumnTerms::about_origin, {{}, in(pixels), channels, groups}, totals, Write::replace);
    context.launch(layout.entries(),
                   BatchMomentsKernel{{}, in(pixels), groups, channels, {totals[0], totals[1]}, call.source.saved});
  }
  context.launch(layout.entries(), BatchNormTableKernel{{}, moments, call.layer.weight, channels, tables});
  context.launch(
      row_packs(pixels),
      BatchNormKernel{
          {}, in(pixels), groups, channels, tables, call.layer.bias, call.after == Fused::relu, out(call.output)});
}

void compute(CudaContext& context, const op::BatchNormGradients& call) {
  const BatchNormLayout layout(context, call.input, call.source);
  const auto& [pixels, channels, groups, moments, tables, totals] = layout;
  const In gradient = in(call.output_gradient);
  context.launch(layout.entries(), BatchNormTableKernel{{}, moments, call.weight, channels, tables});
  sum_columns(context, ColumnTerms::centered, {{}, gradient, channels, groups, in(pixels), nullptr, tables.means},
              totals, Write::replace);
  context.launch(channels, BatchNormSumsKernel{{},
                                               moments,
                                               groups,
                                               call.source.groups.has_value(),
                                               channels,
                                               call.input.shape.pixels(),
                                               {totals[0], totals[1]},
                                               {call.gradients.weight, call.gradients.bias, call.statistics.mean,
                                                call.statistics.variance},
                                               call.write == Write::add});
  if (call.input_gradient.data == nullptr) return;
  context.launch(
      row_packs(pixels),
      BatchNormGradientKernel{
          {}, in(pixels), gradient, groups, channels, tables, totals[0], totals[1], out(call.input_gradient)});
}

}  // namespace lockstep
