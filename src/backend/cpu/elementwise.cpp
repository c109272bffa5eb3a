#include <optional>
#include <unsupported/Eigen/SpecialFunctions>

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"
#include "kernels/activation.hpp"

namespace lockstep {
namespace {

ParallelLoop element_loop(Activation kind, ConstMatrix matrix) {
  return {matrix.size(), kind == Activation::relu ? 1 : kTranscendentalCost, kLanes};
}

std::optional<SigmoidGate> gate_of(Activation kind) {
  if (kind == Activation::gelu_tanh) return SigmoidGate{kGeluLinear, kGeluCubic};
  return kind == Activation::silu ? std::optional(SigmoidGate()) : std::nullopt;
}

}  // namespace

void CpuBackend::compute(const op::Activate& call) {
  if (const std::optional<SigmoidGate> gate = gate_of(call.kind)) {
    return team_.run(element_loop(call.kind, call.input), [&](Range part) {
      kernels_.gate(*gate, slice(call.input.values(), part), call.output.data + part.begin);
    });
  }
  with_activation(call.kind, [&]<class Kind>(Kind) {
    const auto function = [](const Lanes& in) { return activation_output<Kind::value>(in); };
    team_.run(element_loop(call.kind, call.input),
              [&](Range part) { map_lanes(part, call.output.data, function, call.input.data); });
  });
}

void CpuBackend::compute(const op::ActivationGradient& call) {
  if (const std::optional<SigmoidGate> gate = gate_of(call.kind)) {
    return team_.run(element_loop(call.kind, call.input), [&](Range part) {
      kernels_.gate_gradient(*gate, slice(call.input.values(), part), call.output_gradient.data + part.begin,
                             call.input_gradient.data + part.begin);
    });
  }
  with_activation(call.kind, [&]<class Kind>(Kind) {
    const auto function = [](const Lanes& in, const Lanes& out, const Lanes& gradient) {
      return activation_input_gradient<Kind::value>(in, out, gradient);
    };
    team_.run(element_loop(call.kind, call.input), [&](Range part) {
      map_lanes(part, call.input_gradient.data, function, call.input.data, call.output.data, call.output_gradient.data);
    });
  });
}

// These loops work on a copy of their call, which no store can change.

void CpuBackend::compute(const op::Dropout& call) {
  team_.run({call.input.size(), kTranscendentalCost, kLanes}, [&](Range part) {
    const op::Dropout own = call;
    for (std::size_t at = part.begin; at < part.end; ++at) {
      own.output.data[at] = own.input.data[at] * own.mask.factor(at, own.input.columns);
    }
  });
}

void CpuBackend::compute(const op::Add& call) {
  team_.run({call.left.size(), 1, kLanes}, [&](Range part) {
    const op::Add own = call;
    const auto write = [&](auto finish) {
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) own.output.data[at] = finish(at);
    };
    const auto write_fused = [&](auto sum) {
      own.after == Fused::relu ? write([&](std::size_t at) { return relu(sum(at)); }) : write(sum);
    };
    if (own.right.data == nullptr) return write_fused([&](std::size_t at) { return own.left.data[at]; });
    write_fused([&](std::size_t at) { return own.left.data[at] + own.right.data[at]; });
  });
}

void CpuBackend::compute(const op::Multiply& call) {
  const auto times = [](const Lanes& left, const Lanes& right) -> Lanes { return left * right; };
  team_.run({call.left.size(), 1, kLanes},
            [&](Range part) { map_lanes(part, call.output.data, times, call.left.data, call.right.data); });
}

void CpuBackend::compute(const op::SwiGlu& call) {
  team_.run(element_loop(Activation::silu, call.gate), [&](Range part) { kernels_.swiglu(call, part); });
}

void CpuBackend::compute(const op::SwiGluGradients& call) {
  team_.run(element_loop(Activation::silu, call.gate), [&](Range part) { kernels_.swiglu_gradients(call, part); });
}

void CpuBackend::compute(const op::Scale& call) {
  const auto scaled = [factor = call.factor](const Lanes& values) -> Lanes { return values * factor; };
  team_.run({call.values.size(), 1, kLanes},
            [&](Range part) { map_lanes(part, call.values.data, scaled, call.values.data); });
}

void CpuBackend::compute(const op::ScaleRows& call) {
  for (std::size_t row = 0; row < call.values.rows; ++row) {
    const float factor = call.factors[row];
    for (float& value : std::span(call.values.row(row), call.values.columns)) value *= factor;
  }
}

void CpuBackend::compute(const op::Transpose& call) {
  const std::size_t outer = call.input.columns / call.inner;
  team_.run({call.input.rows, call.input.columns}, [&](Range samples) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample)
      kernels_.transpose({call.input.row(sample), outer, call.inner, call.inner}, call.output.row(sample), outer);
  });
}

}  // namespace lockstep
