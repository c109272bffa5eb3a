#include <unsupported/Eigen/SpecialFunctions>

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"
#include "kernels/activation.hpp"

namespace lockstep {
namespace {

ParallelLoop element_loop(Activation kind, ConstMatrix matrix) {
  return {matrix.size(), kind == Activation::relu ? 1 : kTranscendentalCost, kLanes};
}

}  // namespace

void CpuBackend::activate(Activation kind, ConstMatrix input, Matrix output) {
  with_activation(kind, [&]<class Kind>(Kind) {
    const auto function = [](const Lanes& in) { return activation_output<Kind::value>(in); };
    team_.run(element_loop(kind, input), [&](Range part) { map_lanes(part, output.data, function, input.data); });
  });
}

void CpuBackend::activation_gradient(Activation kind, ConstMatrix input, ConstMatrix output,
                                     ConstMatrix output_gradient, Matrix input_gradient) {
  with_activation(kind, [&]<class Kind>(Kind) {
    const auto function = [](const Lanes& in, const Lanes& out, const Lanes& gradient) {
      return activation_input_gradient<Kind::value>(in, out, gradient);
    };
    team_.run(element_loop(kind, input), [&](Range part) {
      map_lanes(part, input_gradient.data, function, input.data, output.data, output_gradient.data);
    });
  });
}

void CpuBackend::dropout(const DropoutMask& mask, ConstMatrix input, Matrix output) {
  team_.run({input.size(), kTranscendentalCost, kLanes}, [&](Range part) {
    const DropoutMask own_mask = mask;  // No store to `output` can change a local copy.
    for (std::size_t at = part.begin; at < part.end; ++at) {
      output.data[at] = input.data[at] * own_mask.factor(at, input.columns);
    }
  });
}

}  // namespace lockstep
