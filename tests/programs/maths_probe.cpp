// Shows tests the maths that a training run hides: `maths-probe REQUEST` answers a JSON request in JSON.

#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include "backend/cpu/cpu_backend.hpp"
#include "core/text.hpp"
#include "kernels/dropout.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

/// What each element of a batch is multiplied by.
Json dropout_factors(const Json& request) {
  const DropoutMask mask{dropout_key(request.at("seed"), request.at("step"), request.at("layer")), request.at("rate")};
  const std::size_t columns = request.at("columns");
  std::vector<float> factors(request.at("rows").get<std::size_t>() * columns);
  for (std::size_t index = 0; index < factors.size(); ++index) factors[index] = mask.factor(index, columns);
  return factors;
}

OptimizerOptions optimizer_options(const Json& request) {
  OptimizerOptions options;
  options.kind = parse_enum<OptimizerKind>(request.at("optimizer").get<std::string>(), kOptimizerNames, "optimizer");
  options.schedule = parse_enum<ScheduleKind>(request.value("schedule", "constant"), kScheduleNames, "schedule");
  options.learning_rate = request.value("lr", options.learning_rate.value());
  options.momentum = request.value("momentum", options.momentum);
  options.warmup_steps = request.value("warmup_steps", options.warmup_steps);
  options.betas = request.value("betas", options.betas);
  options.epsilon = request.value("eps", options.epsilon);
  options.nesterov = request.value("nesterov", options.nesterov);
  options.min_learning_rate = request.value("min_lr", options.min_learning_rate);
  if (request.contains("weight_decay")) options.weight_decay = request.at("weight_decay").get<double>();
  return options;
}

/// The weights after each of the given gradients.
Json weights_by_step(const Json& request) {
  const OptimizerOptions options = optimizer_options(request);
  const float clip_norm = request.value("clip_norm", 0.0F);
  auto weights = request.at("weights").get<std::vector<float>>();
  const auto gradients = request.at("gradients").get<std::vector<std::vector<float>>>();

  const auto backend = make_cpu_backend(1);
  const Range all{0, weights.size()};
  Optimizer optimizer(options, std::array{ParameterRun{all}}, std::array{OwnedRun{all}}, *backend);
  GradientScaling scaling;
  Json history = Json::array();
  for (std::size_t step = 0; step < gradients.size(); ++step) {
    StepSums sums;
    backend->run(op::SumOfSquares{gradients[step], &sums.gradient_squares});
    backend->run(op::ComputeScaling{&sums, clip_norm, &scaling});
    optimizer.update(step, learning_rate_at(options, step, {gradients.size()}), &scaling,
                     std::array{OwnedRun{all, weights.data(), gradients[step].data()}});
    history.push_back(weights);
  }
  return history;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: maths-probe REQUEST\n";
    return 2;
  }
  const auto request = nlohmann::json::parse(argv[1]);
  std::cout << (request.contains("optimizer") ? lockstep::weights_by_step(request) : lockstep::dropout_factors(request))
            << '\n';
}
