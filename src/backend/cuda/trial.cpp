#include "backend/cuda/trial.hpp"

#include "backend/cuda/operations.hpp"
#include "core/error.hpp"

namespace lockstep {

void Trial::report_refusal(CudaContext& context, const LibraryPlan& plan) {
  const auto was_refused = [&](const auto& other) {
    return other.first->kind == plan.kind && !other.first->refusal.empty();
  };
  if (std::ranges::none_of(context.verdicts(), was_refused))
    context.settings().warn(fmt::format("dropped {} for {}: {}", plan.kind, plan.shape, plan.refusal));
  context.verdicts()[&plan] = false;
}

bool Trial::hold(const LibraryPlan& plan, const std::function<void(Trial&)>& both_ways) {
  const CudaContext::ScratchScope scope(context_);
  if (context_.is_measuring()) return both_ways(*this), true;
  if (!plan.refusal.empty()) return report_refusal(context_, plan), false;
  context_.settings().wait(context_.queue().fence());  // So that an error is the trial's own, and loses no other work.
  try {
    both_ways(*this);
  } catch (const Error& error) {
    fault_ = error.what();
  }
  if (!fault_.empty()) context_.settings().warn(fmt::format("dropped {} for {}: {}", plan.kind, plan.shape, fault_));
  return context_.verdicts()[&plan] = fault_.empty() && !declined_;
}

Matrix Trial::random(ConstMatrix like) {
  const Matrix matrix = context_.scratch(like.rows, like.columns, like.storage);
  context_.launch(pack_count(like.size()), RandomKernel{{}, {mix_bits(++operands_)}, like.size(), out(matrix)});
  return matrix;
}

Tensor Trial::random(ConstTensor like) { return {random(ConstMatrix(like)).data, like.rows, like.shape, like.storage}; }

float Trial::sum_of_squares(ConstMatrix values, In subtracted) {
  const CudaContext::ScratchScope scope(context_);
  float* const total = context_.scratch<float>(1);
  sum_all(context_, {{}, in(values), values.size(), true, subtracted}, total);
  return context_.read(total);
}

void Trial::compare(std::string_view what, ConstMatrix tuned, ConstMatrix plain) {
  const float tolerance = rounding_tolerance(context_.settings().precision);
  const float squares = sum_of_squares(plain, {});
  const float error = sum_of_squares(plain, in(tuned));
  if (error <= tolerance * tolerance * squares || !fault_.empty()) return;
  fault_ = fmt::format("{} differs from the plain one by {:.2g} of its size", what, std::sqrt(error / squares));
}

bool Trial::has_nan(ConstMatrix values) { return std::isnan(sum_of_squares(values, {})); }

}  // namespace lockstep
