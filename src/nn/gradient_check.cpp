#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/error.hpp"
#include "kernels/random.hpp"
#include "lockstep/extensions.hpp"

namespace lockstep {
namespace {

/// From 0.1 to 1 in size, and so away from the kink that many layers have at 0.
std::vector<float> seeded_values(std::size_t count, std::uint64_t seed) {
  const RandomKey key{mix_bits(seed)};
  std::vector<float> values(count);
  for (std::size_t at = 0; at < count; ++at) {
    const float value = 1.8F * key.uniform(at) - 0.9F;
    values[at] = value + std::copysign(0.1F, value);
  }
  return values;
}

/// Takes the slopes of one number: the sum of the layer's outputs, each times its entry in `output_gradient`.
class GradientCheck {
 public:
  GradientCheck(const CustomLayer& layer, Shape shape, std::span<const float> values)
      : layer_(layer),
        input_(values.empty() ? seeded_values(shape.size(), 1) : std::vector(values.begin(), values.end())),
        parameters_(layer.parameter_count(shape.size())),
        output_gradient_(seeded_values(layer.output_shape(shape).size(), 2)) {
    // Starting values such as 0 and 1 would hide a factor that backward forgets.
    layer.initialize(parameters_);
    const std::vector<float> noise = seeded_values(parameters_.size(), 3);
    for (std::size_t at = 0; at < noise.size(); ++at)
      parameters_[at] += 0.2F * noise[at] * (parameters_[at] == 0 ? 1 : parameters_[at]);
  }

  void run() {
    std::vector<float> of_input(input_.size(), std::numeric_limits<float>::quiet_NaN());
    std::vector<float> of_parameters(parameters_.size());
    layer_.backward(parameters_, input_, output_gradient_, of_input, of_parameters);
    compare("input", input_, of_input);
    compare("parameter", parameters_, of_parameters);

    std::vector<float> twice = of_parameters;
    layer_.backward(parameters_, input_, output_gradient_, of_input, twice);
    for (std::size_t at = 0; at < twice.size(); ++at) {
      if (std::abs(twice[at] - 2 * of_parameters[at]) > kTolerance * std::abs(of_parameters[at]) + kSmallSlope)
        refuse("the layer's backward must add to the gradient of parameter {}, and not replace it", at);
    }
  }

 private:
  static constexpr double kTolerance = 0.01;
  static constexpr double kSmallSlope = 1e-5;

  struct Slope {
    double value = 0;
    double rounding = 0;  ///< How far float32 alone may have moved it.
  };

  std::vector<float> outputs_with(float& value, float replacement) {
    std::vector<float> outputs(output_gradient_.size(), std::numeric_limits<float>::quiet_NaN());
    std::swap(value, replacement);
    layer_.forward(parameters_, input_, outputs);
    std::swap(value, replacement);
    return outputs;
  }

  Slope slope_along(float& value, float step) {
    const float high = value + step * std::max(std::abs(value), 1.0F);
    const float low = 2 * value - high;
    const std::vector<float> above = outputs_with(value, high);
    const std::vector<float> below = outputs_with(value, low);
    Slope slope;
    double squares = 0;
    for (std::size_t at = 0; at < above.size(); ++at) {
      slope.value += (double{above[at]} - below[at]) * output_gradient_[at] / (high - low);
      if (above[at] != below[at]) squares += std::pow(above[at] * output_gradient_[at], 2);
    }
    slope.rounding = 2 * std::numeric_limits<float>::epsilon() * std::sqrt(squares) / (high - low);
    return slope;
  }

  // A long step may cross a kink, so shorter ones are tried too. They get no more room for rounding, or they would
  // pass anything.
  void compare(std::string_view what, std::vector<float>& values, std::span<const float> gradients) {
    for (std::size_t at = 0; at < values.size(); ++at) {
      const Slope longest = slope_along(values[at], 1e-2F);
      const auto agrees = [&](Slope slope) {
        return std::abs(gradients[at] - slope.value) <=
               kTolerance * std::abs(slope.value) + longest.rounding + kSmallSlope;
      };
      if (agrees(longest) || agrees(slope_along(values[at], 1e-3F)) || agrees(slope_along(values[at], 1e-4F))) continue;
      const double slope = slope_along(values[at], 1e-3F).value;
      if (!std::isfinite(slope))
        refuse(
            "the layer's forward leaves an output unwritten or not finite; if random inputs do not suit it, give some");
      if (std::isnan(gradients[at]))
        refuse("the layer's backward gives no gradient for {} {}; it must write that, and not add to it", what, at);
      refuse("the layer's backward gives {:.4g} as the gradient of {} {}, and finite differences give {:.4g}",
             gradients[at], what, at, slope);
    }
  }

  const CustomLayer& layer_;
  std::vector<float> input_;
  std::vector<float> parameters_;
  std::vector<float> output_gradient_;
};

}  // namespace

void check_gradients(const CustomLayer& layer, Shape input, std::span<const float> values) {
  constexpr std::size_t kMaxCheckedValues = 1 << 16;  // Each takes two forward passes at least.
  if (input.size() == 0 || input.size() > kMaxCheckedValues)
    refuse("the gradient check takes an input of 1 to {} values, and gets {}", format_count(kMaxCheckedValues),
           input.text());
  if (!values.empty() && values.size() != input.size())
    refuse("the gradient check gets {} for an input of {}", format_count(values.size(), "value"), input.text());
  GradientCheck(layer, input, values).run();
}

}  // namespace lockstep
