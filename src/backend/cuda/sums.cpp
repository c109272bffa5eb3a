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
  constexpr std::size_t kEnoughThreads = 384 * kBlockThreads;  // An H100 holds that many blocks of it at once.
  constexpr std::size_t kMinRowsInARun = 8;
  constexpr std::size_t kMaxRunsForAWarp = 256;
  const std::size_t groups = pass.groups.count;
  const std::size_t columns = pass.columns;
  const std::size_t packs = groups * pack_count(columns);
  const std::size_t sums_per_column = pass.terms == ColumnTerms::plain ? 1 : 2;
  if (packs == 0 || (totals[0] == nullptr && totals[1] == nullptr)) return;
  std::size_t runs =
      std::clamp<std::size_t>(pass.groups.rows / groups / kMinRowsInARun, 1, ceil_div(kEnoughThreads, packs));
  float* sums = context.scratch<float>(sums_per_column * groups * runs * columns);
  pass.runs = runs;
  pass.sums[0] = sums;
  pass.sums[1] = sums + groups * runs * columns;
  context.launch(packs * runs, pass);
  // A warp reads a column's runs from as many cache lines, so many runs are first added up row-wise.
  if (runs > kMaxRunsForAWarp) {
    ColumnSumKernel again{
        {}, ColumnTerms::plain, {sums}, columns, {sums_per_column * groups * runs, sums_per_column * groups, runs}};
    again.runs = runs = std::min(runs / kMinRowsInARun, kMaxRunsForAWarp);
    again.sums[0] = sums = context.scratch<float>(sums_per_column * groups * runs * columns);
    context.launch(sums_per_column * packs * runs, again);
  }
  context.launch(
      groups * columns,
      ColumnTotalKernel{
          {}, {sums, sums + groups * runs * columns}, runs, columns, {totals[0], totals[1]}, write == Write::add});
}

void sum_columns(CudaContext& context, ConstMatrix values, float* totals, Write write) {
  sum_columns(context, {{}, ColumnTerms::plain, in(values), values.columns, {values.rows}}, {totals, nullptr}, write);
}

}  // namespace lockstep
