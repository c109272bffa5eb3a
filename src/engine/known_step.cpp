#include "engine/known_step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "models/models.hpp"
#include "nn/workspace.hpp"

namespace lockstep {
namespace {

// Odd sizes. Under bf16 only the second dense layer is large enough to be rounded, which cannot flip a ReLU. The
// precisions that round the first too get a smooth activation.
constexpr std::string_view kModel = "131,relu,127,layernorm,gelu,dropout:0.25,tanh,5";
constexpr std::string_view kSmoothModel = "131,silu,127,layernorm,gelu,dropout:0.25,tanh,5";
constexpr std::size_t kRows = 67;
constexpr std::size_t kFeatures = 19;
constexpr std::size_t kOutputs = 5;

using Floats = std::vector<float>;

struct Quantity {
  std::string name;
  Floats values;
};

template <class Value>
Buffer filled(Backend& backend, std::size_t count, const Value& value) {
  Buffer buffer = backend.allocate(count * sizeof(float));
  backend.upload(buffer.as<std::byte>(), [&](std::span<std::byte> bytes) {
    for (std::size_t at = 0; at < count; ++at) reinterpret_cast<decltype(value(at))*>(bytes.data())[at] = value(at);
  });
  return buffer;
}

std::vector<Quantity> run_step(Backend& backend, std::string_view model, const std::function<void(Request)>& wait) {
  const Network network = build_network(parse_model(model), {{kFeatures}, kOutputs});
  const std::size_t size = network.flat_size();
  Floats start(size);
  for (const Parameter& parameter : network.parameters())
    std::ranges::copy(network.starting_values(parameter.id, 0), &start[parameter.range.begin]);
  const Buffer weights = filled(backend, size, [&](std::size_t at) { return start[at]; });
  const Buffer inputs =
      filled(backend, kRows * kFeatures, [](std::size_t at) { return RandomKey{1}.uniform(at) - 0.5F; });
  const Buffer targets =
      filled(backend, kRows, [](std::size_t at) { return static_cast<std::int32_t>(at % kOutputs); });
  const Buffer losses = backend.allocate(kRows * sizeof(float));
  const Buffer gradients = backend.allocate(size * sizeof(float));
  const Buffer means = backend.allocate(size * sizeof(float));
  // From zero, Adam would take only each gradient's sign, which rounding can flip.
  const Buffer squares = filled(backend, size, [](std::size_t) { return 1.0F; });
  const Buffer sums_memory = filled(backend, sizeof(StepSums) / sizeof(float), [](std::size_t at) {
    return at == offsetof(StepSums, loss_weight) / sizeof(float) ? float{kRows} : 0.0F;
  });
  const Buffer scaling_memory = backend.allocate(sizeof(GradientScaling));
  StepSums* const sums = sums_memory.as<StepSums>().data();
  GradientScaling* const scaling = scaling_memory.as<GradientScaling>().data();

  MemoryBudget unlimited(std::numeric_limits<double>::infinity());
  Workspace workspace(network, training_instructions(network), backend, kRows, unlimited);
  const ParameterStore parameters(network.parameters(), ParameterStore::in_flat(weights.floats()), {});
  Pass pass{backend, parameters, gradients.floats().data()};
  const InputBatch batch{kRows, {{.floats = inputs.floats().data()}, {.ids = targets.as<std::int32_t>().data()}}};
  PassListener nobody;
  ConstMatrix outputs;
  // The first turn holds the trials, and the last is a CUDA graph that meets a new mask.
  for (pass.step = 0; pass.step < 4; ++pass.step) {
    wait(backend.fence());
    outputs = workspace.forward(pass, batch, losses.floats().data(), nobody);
    workspace.backward(pass, nobody);
  }
  wait(backend.fence());
  backend.run(op::Sum{losses.floats(), &sums->loss});
  backend.run(op::SumOfSquares{gradients.floats(), &sums->gradient_squares});
  backend.run(op::ComputeScaling{sums, /*clip_norm=*/0.1F, scaling});
  backend.run(op::Update{{.kind = UpdateKind::adam, .step_size = 100},
                         scaling,
                         {weights.floats(), pass.gradients, means.floats().data(), squares.floats().data()}});

  const Buffer readback = backend.allocate_readback(size * sizeof(float));
  const auto read = [&](std::span<const float> values) {
    const std::span<float> copy = readback.floats().first(values.size());
    backend.download(std::as_writable_bytes(copy), std::as_bytes(values));
    wait(backend.fence());
    return Floats(copy.begin(), copy.end());
  };
  std::vector<Quantity> results{{"the output", read(outputs.values())}, {"the loss", read({&sums->loss, 1})}};
  for (const Parameter& parameter : network.parameters()) {
    results.push_back({"the gradient of " + parameter.name, read(slice(gradients.floats(), parameter.range))});
  }
  Floats change = read(weights.floats());
  std::ranges::transform(change, start, change.begin(), std::minus<>());
  results.push_back({"the update", change});
  return results;
}

double relative_distance(const Floats& actual, const Floats& expected) {
  double distance = 0;
  double length = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    distance += std::pow(actual[at] - expected[at], 2);
    length += std::pow(expected[at], 2);
  }
  return std::sqrt(distance / length);
}

}  // namespace

std::string check_known_step(Backend& backend, Precision precision, const std::function<void(Request)>& wait) {
  const double tolerance = rounding_tolerance(precision);
  const std::string_view model = precision == Precision::fp32 || precision == Precision::bf16 ? kModel : kSmoothModel;
  const std::vector<Quantity> expected = run_step(*make_cpu_backend(1), model, wait);
  const std::vector<Quantity> actual = run_step(backend, model, wait);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double distance = relative_distance(actual[i].values, expected[i].values);
    if (!(distance <= tolerance)) {
      return fmt::format("{} differs from the CPU's by {:.2g} of its size", expected[i].name, distance);
    }
  }
  return "";
}

}  // namespace lockstep
