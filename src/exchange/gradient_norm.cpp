#include "exchange/gradient_norm.hpp"

namespace lockstep {

GradientNorm::GradientNorm(const Network& network, std::span<const Range> parts, Backend& backend) : backend_(backend) {
  for (const ParameterRun& run : network.runs()) {
    for (const Range part : parts) {
      if (is_learnt(run.role) && !overlap(run.range, part).empty()) runs_.push_back(overlap(run.range, part));
    }
  }
  run_squares_ = backend.allocate(runs_.size() * sizeof(float));
}

void GradientNorm::measure(std::span<const float> gradients, float* squares) {
  if (runs_.size() == 1) return backend_.run(op::SumOfSquares{slice(gradients, runs_.front()), squares});
  for (std::size_t i = runs_.size(); i-- > 0;)
    backend_.run(op::SumOfSquares{slice(gradients, runs_[i]), &run_squares_.floats()[i]});
  backend_.run(op::Sum{run_squares_.floats(), squares});
}

}  // namespace lockstep
