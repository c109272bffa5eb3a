#include "backend/cuda/trial.hpp"

#include "backend/cuda/operations.hpp"
#include "core/error.hpp"

namespace lockstep {

bool Trial::hold(const LibraryPlan& plan, const std::function<void(Trial&)>& both_ways) {
  fault_ = plan.refusal;
  if (fault_.empty()) {
    // So that an error is the trial's own, and loses no other work.
    context_.settings().wait(context_.queue().fence());
    const CudaContext::ScratchScope scope(context_);
    try {
      both_ways(*this);
    } catch (const Error& error) {
      fault_ = error.what();
    }
  }
  // A library that refuses one shape of a model tends to refuse dozens.
  const auto was_refused = [&](const auto& other) {
    return other.first->kind == plan.kind && !other.first->refusal.empty();
  };
  const bool is_news = plan.refusal.empty() || std::ranges::none_of(context_.verdicts(), was_refused);
  if (!fault_.empty() && is_news) {
    context_.settings().warn(fmt::format("dropped {} for {}: {}", plan.kind, plan.shape, fault_));
  }
  return context_.verdicts()[&plan] = fault_.empty() && !declined_;
}

Matrix Trial::random(ConstMatrix like) {
  const Buffer& memory = buffers_.emplace_back(context_.allocate(bytes_of(like.storage, like.size())));
  const Matrix matrix{memory.floats().data(), like.rows, like.columns, like.storage};
  context_.launch(pack_count(like.size()), RandomKernel{{}, {mix_bits(buffers_.size())}, like.size(), out(matrix)});
  return matrix;
}

Tensor Trial::random(ConstTensor like) { return {random(ConstMatrix(like)).data, like.rows, like.shape, like.storage}; }

float Trial::sum_of_squares(ConstMatrix values, In subtracted) {
  const std::span<float> total(context_.scratch<float>(1), 1);
  const Buffer readback = context_.allocate_readback(sizeof(float));
  sum_all(context_, {{}, in(values), values.size(), true, subtracted}, total.data());
  context_.queue().download(readback.as<std::byte>(), std::as_bytes(total));
  context_.settings().wait(context_.queue().fence());
  return readback.floats()[0];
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
