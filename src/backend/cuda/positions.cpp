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
  constexpr std::size_t kMaxTokens = 64 * TokenChains::kRunTokens;  // It bounds the table of the chains' heads.
  const ConstMatrix gradient = call.output_gradient;
  if (call.write == Write::replace) context.clear(call.table_gradient);
  for_each_run(gradient.rows, kMaxTokens, [&](Range rows) {
    const CudaContext::ScratchScope scope(context);
    TokenChains chains{call.lookup, rows.begin, rows.size(), context.scratch<std::uint32_t>(rows.size())};
    const std::size_t heads = call.table_gradient.rows * chains.runs();
    chains.heads = context.scratch<std::uint32_t>(heads);
    context.copy(nullptr, heads * sizeof(std::uint32_t), chains.heads);
    chains.lookup = on_device(context, call.lookup);  // After the scratch, whose growth may submit the queue.
    context.launch(rows.size(), LinkTokensKernel{{}, chains});
    context.launch(row_packs(gradient.part(rows)),
                   EmbeddingGradientKernel{{}, chains, in(gradient), gradient.columns, out(call.table_gradient)});
  });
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
          {}, in(call.input), call.sequences, context.constants(call.frequencies), half, heads, out(call.output)});
}

}  // namespace lockstep
