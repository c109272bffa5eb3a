// The trainer with a layer of your own, and a callback for each step: mpirun -n 2 custom-layer

#include <algorithm>
#include <cstdio>
#include <lockstep/train.hpp>

namespace {

using In = std::span<const float>;
using Out = std::span<float>;

/// A ReLU that learns its slope below zero, one for each unit.
class PRelu final : public lockstep::CustomLayer {
  std::size_t parameter_count(std::size_t width) const override { return width; }
  void initialize(Out slopes) const override { std::ranges::fill(slopes, 0.25F); }

  void forward(In slopes, In input, Out output) const override {
    for (std::size_t i = 0; i < input.size(); ++i) output[i] = input[i] > 0 ? input[i] : slopes[i] * input[i];
  }

  void backward(In slopes, In input, In output_gradient, Out input_gradient, Out slope_gradient) const override {
    for (std::size_t i = 0; i < input.size(); ++i) {
      input_gradient[i] = output_gradient[i] * (input[i] > 0 ? 1 : slopes[i]);
      slope_gradient[i] += output_gradient[i] * std::min(input[i], 0.0F);
    }
  }
};

lockstep::Result train_with_prelu(lockstep::Job& job) {
  lockstep::TrainOptions options;
  options.problem.model = "16,@prelu,1";
  options.eval_data = "synthetic";
  options.optimizer.learning_rate = 0.01;
  options.problem.extensions.layers["prelu"] = std::make_shared<PRelu>();
  options.on_step = [&](const lockstep::StepInfo& info) {
    if (job.rank() == 0 && info.step % 100 == 0) std::fprintf(stderr, "gradient norm %.3f\n", info.gradient_norm);
  };
  return lockstep::train(job, options);
}

}  // namespace

int main() { return lockstep::run_job({.json = true}, train_with_prelu); }
