#include "backend/cuda/operations.hpp"

namespace lockstep {

namespace {

// More than one run takes a second launch, which pays only if the strips alone would leave most of the GPU idle.
std::size_t runs_for(std::size_t rows, std::size_t strips) {
  constexpr std::size_t kEnoughStrips = 48;
  constexpr std::size_t kBlocksToFillAGpu = 528;
  constexpr std::size_t kMinRows = 1024;
  constexpr std::size_t kMaxRows = 16384;
  if (strips >= kEnoughStrips && rows <= kMaxRows) return 1;
  return std::clamp<std::size_t>(rows / kMinRows, 1, ceil_div(kBlocksToFillAGpu, strips));
}

AnyKernel column_kernel(ColumnTerms terms, const ColumnSums& pass) {
  using enum ColumnTerms;
  if (terms == plain) return ColumnSumKernel<plain>{pass};
  if (terms == row_norm) return ColumnSumKernel<row_norm>{pass};
  return terms == centered ? AnyKernel(ColumnSumKernel<centered>{pass}) : ColumnSumKernel<about_origin>{pass};
}

}  // namespace

// An empty sum still has a run, which writes its zero.
void sum_all(CudaContext& context, SumKernel pass, float* total) {
  for (;;) {
    const std::size_t runs = std::max<std::size_t>(ceil_div(pass.count, SumKernel::kRun), 1);
    pass.sums = runs == 1 ? total : context.scratch<float>(runs);
    context.launch(runs, pass);
    if (runs == 1) return;
    pass = {{}, {pass.sums}, runs, false};
  }
}

void sum_columns(CudaContext& context, ColumnTerms terms, ColumnSums pass, std::array<float*, 2> totals, Write write) {
  const std::size_t groups = pass.groups.count;
  const std::size_t strips = groups * pass.strips();
  if (strips == 0 || (totals[0] == nullptr && totals[1] == nullptr)) return;
  pass.runs = runs_for(pass.groups.rows / groups, strips);
  pass.adds = pass.runs == 1 && write == Write::add;
  for (std::size_t which = 0; which < totals.size(); ++which) {
    const bool has_runs = pass.runs > 1 && totals[which] != nullptr;
    pass.sums[which] = has_runs ? context.scratch<float>(groups * pass.runs * pass.columns) : totals[which];
  }
  context.launch(strips * pass.runs, column_kernel(terms, pass));
  for (std::size_t which = 0; which < totals.size() && pass.runs > 1; ++which) {
    const ColumnSums of_runs{{}, {pass.sums[which]}, pass.columns, {groups * pass.runs, groups, pass.runs}};
    sum_columns(context, ColumnTerms::plain, of_runs, {totals[which], nullptr}, write);
  }
}

void sum_columns(CudaContext& context, ConstMatrix values, float* totals, Write write) {
  sum_columns(context, ColumnTerms::plain, {{}, in(values), values.columns, {values.rows}}, {totals, nullptr}, write);
}

}  // namespace lockstep
