#include "exchange/gradient_norm.hpp"

namespace lockstep {

GradientNorm::GradientNorm(const Network& network, std::span<const HeldRun> gradients, Backend& backend)
    : backend_(backend) {
  for (const ParameterRun& run : network.runs()) {
    for (const HeldRun& part : gradients) {
      const Range shared = overlap(run.range, part.range);
      if (is_learnt(run.role) && !shared.empty()) runs_.push_back(part.within(shared));
    }
  }
  run_squares_ = backend.allocate(runs_.size() * sizeof(float));
  unmeasured_ = runs_.size();
}

void GradientNorm::measure_from(std::size_t begin) {
  while (unmeasured_ > 0 && runs_[unmeasured_ - 1].range.begin >= begin) {
    --unmeasured_;
    backend_.run(op::SumOfSquares{runs_[unmeasured_].span(), &run_squares_.floats()[unmeasured_]});
  }
}

void GradientNorm::measure(float* squares) {
  if (unmeasured_ == 1 && runs_.size() == 1) return backend_.run(op::SumOfSquares{runs_.front().span(), squares});
  measure_from(0);
  backend_.run(op::Sum{run_squares_.floats(), squares});
  unmeasured_ = runs_.size();
}

}  // namespace lockstep
