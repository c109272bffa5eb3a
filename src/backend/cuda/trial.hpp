#pragma once

#include "backend/cuda/context.hpp"

namespace lockstep {

/// Runs a tuned choice and its plain twin on random operands of the real shape, the first time that shape is met.
class Trial {
 public:
  /// Whether to use `plan`. If the library refuses it, or `both_ways(trial)` finds it wrong, a line says so.
  template <class BothWays>
  static bool accepts(CudaContext& context, const LibraryPlan& plan, const BothWays& both_ways) {
    const auto verdict = context.verdicts().find(&plan);
    return verdict != context.verdicts().end() ? verdict->second : Trial(context).hold(plan, both_ways);
  }

  /// Prints why the library refuses `plan`, unless it has refused another of that kind: it tends to refuse dozens.
  static void report_refusal(CudaContext& context, const LibraryPlan& plan);

  /// Scratch memory, with the size and storage of `like`.
  Matrix random(ConstMatrix like);
  Tensor random(ConstTensor like);

  void compare(std::string_view what, ConstMatrix tuned, ConstMatrix plain);
  bool has_nan(ConstMatrix values);

  /// Rejects the choice for something that is no fault of it, and so without a line.
  void decline() { declined_ = true; }

 private:
  explicit Trial(CudaContext& context) : context_(context) {}

  bool hold(const LibraryPlan& plan, const std::function<void(Trial&)>& both_ways);
  float sum_of_squares(ConstMatrix values, In subtracted);

  CudaContext& context_;
  std::uint64_t operands_ = 0;
  std::string fault_;
  bool declined_ = false;
};

}  // namespace lockstep
