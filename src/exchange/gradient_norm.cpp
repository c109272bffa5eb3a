#include "exchange/gradient_norm.hpp"

namespace lockstep {

GradientNorm::GradientNorm(const Network& network, std::span<const Range> parts, Backend& backend) : backend_(backend) {
  for (const ParameterRun& run : network.runs()) {
    for (const Range part : parts) {
      if (is_learnt(run.role) && !overlap(run.range, part).empty()) runs_.push_back(overlap(run.range, part));
    }
  }
  run_squares_ = backend.allocate(runs_.size() * sizeof(float));
  unmeasured_ = runs_.size();
}

void GradientNorm::measure_from(std::span<const float> gradients, std::size_t begin) {
  while (unmeasured_ > 0 && runs_[unmeasured_ - 1].begin >= begin) {
    --unmeasured_;
    backend_.run(op::SumOfSquares{slice(gradients, runs_[unmeasured_]), &run_squares_.floats()[unmeasured_]});
  }
}

void GradientNorm::measure(std::span<const float> gradients, float* squares) {
  if (unmeasured_ == 1 && runs_.size() == 1)
    return backend_.run(op::SumOfSquares{slice(gradients, runs_.front()), squares});
  measure_from(gradients, 0);
  backend_.run(op::Sum{run_squares_.floats(), squares});
  unmeasured_ = runs_.size();
}

}  // namespace lockstep
