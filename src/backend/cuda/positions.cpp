#include "backend/cuda/operations.hpp"

namespace lockstep {

namespace {

op::Lookup on_device(CudaContext& context, op::Lookup lookup) {
  if (lookup.listed != nullptr) lookup.listed = context.constants(std::span(lookup.listed, lookup.listed_count));
  return lookup;
}

}  // namespace

void compute(CudaContext& context, const op::Embed& call) {
  context.launch(
      row_packs(call.output),
      EmbedKernel{{}, on_device(context, call.lookup), in(call.table), call.output.columns, out(call.output)});
}

void compute(CudaContext& context, const op::EmbeddingGradient& call) {
  constexpr std::size_t kRun = LinkTokensKernel::kMaxTokens;
  const ConstMatrix gradient = call.output_gradient;
  if (call.write == Write::replace) context.clear(call.table_gradient);
  const op::Lookup lookup = on_device(context, call.lookup);
  auto* const links = context.scratch<TokenLink>(std::min(gradient.rows, kRun));
  for (std::size_t first = 0; first < gradient.rows; first += kRun) {
    const std::size_t count = std::min(gradient.rows - first, kRun);
    context.launch(count, LinkTokensKernel{{}, lookup, first, count, links});
    context.launch(count * pack_count(gradient.columns),
                   EmbeddingGradientKernel{
                       {}, lookup, first, count, links, in(gradient), gradient.columns, out(call.table_gradient)});
  }
}

void compute(CudaContext& context, const op::SwapColumns& call) {
  context.launch(call.other.size(), SwapColumnsKernel{{},
                                                      out(call.matrix),
                                                      call.matrix.columns,
                                                      context.constants(call.chosen),
                                                      call.chosen.size(),
                                                      out(call.other)});
}

void compute(CudaContext& context, const op::Rotate& call) {
  const std::size_t half = call.frequencies.size();
  const std::size_t heads = call.input.columns / (2 * half);
  context.launch(
      call.input.rows * heads * pack_count(half),
      RotateKernel{
          {}, in(call.input), call.sequences, {context.constants(call.frequencies)}, half, heads, out(call.output)});
}

}  // namespace lockstep
