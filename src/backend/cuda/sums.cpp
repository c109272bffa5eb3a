#include "backend/cuda/operations.hpp"

namespace lockstep {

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

void sum_columns(CudaContext& context, ColumnSumKernel pass, std::array<float*, 2> totals, Write write) {
  constexpr std::size_t kEnoughThreads = std::size_t{1} << 17;
  constexpr std::size_t kLeastRowsInARun = 8;
  const std::size_t groups = pass.groups.count;
  const std::size_t packs = groups * pack_count(pass.columns);
  if (packs == 0 || (totals[0] == nullptr && totals[1] == nullptr)) return;
  pass.runs = std::clamp<std::size_t>(pass.groups.rows / groups / kLeastRowsInARun, 1, ceil_div(kEnoughThreads, packs));
  for (float*& sums : pass.sums) sums = context.scratch<float>(groups * pass.runs * pass.columns);
  context.launch(packs * pass.runs, pass);
  context.launch(
      groups * pass.columns,
      ColumnTotalKernel{
          {}, {pass.sums[0], pass.sums[1]}, pass.runs, pass.columns, {totals[0], totals[1]}, write == Write::add});
}

void sum_columns(CudaContext& context, ConstMatrix values, float* totals, Write write) {
  sum_columns(context, {{}, ColumnTerms::plain, in(values), values.columns, {values.rows}}, {totals, nullptr}, write);
}

}  // namespace lockstep
