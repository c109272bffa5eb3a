#pragma once

// The activations and their gradients. Here and in the other element maths, T is float in a GPU's kernel and a
// fixed-size array on the CPU, whose functions are found by argument-dependent lookup.

#include <cmath>
#include <type_traits>

#include "kernels/host_device.hpp"
#include "lockstep/activation.hpp"

namespace lockstep {

/// Zero where `test` is zero or negative, and `value` elsewhere. Unlike a maximum, this lets NaN through.
template <class T>
LOCKSTEP_HOST_DEVICE T where_active(const T& test, const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    return test <= 0 ? 0 : value;
  } else {
    T result;
    for (int lane = 0; lane < result.size(); ++lane) result[lane] = where_active(test[lane], value[lane]);
    return result;
  }
}

template <class T>
LOCKSTEP_HOST_DEVICE T relu(const T& input) {
  return where_active(input, input);
}

template <class T>
LOCKSTEP_HOST_DEVICE T sigmoid(const T& input) {
  using std::exp;
  return 1.0F / (1.0F + exp(-input));
}

template <class T>
LOCKSTEP_HOST_DEVICE T normal_cdf(const T& input) {
  using std::erf;
  constexpr float kInverseRootTwo = 0.70710678118654752F;
  // Eigen's erf dips just below -1 in its tail, and GELU would multiply that error by the input.
  return relu<T>(0.5F * (1.0F + erf(input * kInverseRootTwo)));
}

template <class T>
LOCKSTEP_HOST_DEVICE T normal_density(const T& input) {
  using std::exp;
  constexpr float kInverseRootTwoPi = 0.39894228040143268F;
  return kInverseRootTwoPi * exp(-0.5F * input * input);
}

// GELU's tanh form is x sigmoid(a x + b x^3), since (1 + tanh(y)) / 2 is sigmoid(2 y).
inline constexpr float kGeluLinear = 1.5957691216057308F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

template <class T>
LOCKSTEP_HOST_DEVICE T gelu_tanh_gate(const T& input) {
  return sigmoid<T>(input * (input * input * float{kGeluCubic} + float{kGeluLinear}));
}

template <Activation Kind, class T>
LOCKSTEP_HOST_DEVICE T activation_output(const T& input) {
  using std::tanh;
  if constexpr (Kind == Activation::relu) {
    return relu(input);
  } else if constexpr (Kind == Activation::gelu) {
    return input * normal_cdf(input);
  } else if constexpr (Kind == Activation::tanh) {
    return tanh(input);
  } else if constexpr (Kind == Activation::silu) {
    return input * sigmoid(input);
  } else if constexpr (Kind == Activation::gelu_tanh) {
    return input * gelu_tanh_gate(input);
  } else {
    return sigmoid(input);
  }
}

template <Activation Kind, class T>
LOCKSTEP_HOST_DEVICE T activation_input_gradient(const T& input, const T& output, const T& output_gradient) {
  if constexpr (Kind == Activation::relu) {
    return where_active(output, output_gradient);
  } else if constexpr (Kind == Activation::gelu) {
    return output_gradient * (normal_cdf(input) + input * normal_density(input));
  } else if constexpr (Kind == Activation::tanh) {
    return output_gradient * ((1.0F - output) * (1.0F + output));
  } else if constexpr (Kind == Activation::silu) {
    const T gate = sigmoid(input);
    return output_gradient * (gate + output * (1.0F - gate));
  } else if constexpr (Kind == Activation::gelu_tanh) {
    const T gate = gelu_tanh_gate(input);
    const T bend = input * gate * (1.0F - gate);  // First, since it is 0 where the square would overflow.
    return output_gradient * (gate + bend * float{kGeluLinear} + bend * input * input * (3 * kGeluCubic));
  } else {
    return output_gradient * (output * (1.0F - output));
  }
}

/// Calls `action` with `kind` as a compile-time constant, so that the choice is made outside the loop or kernel.
template <class Action>
void with_activation(Activation kind, const Action& action) {
  switch (kind) {
    case Activation::relu:
      return action(std::integral_constant<Activation, Activation::relu>{});
    case Activation::gelu:
      return action(std::integral_constant<Activation, Activation::gelu>{});
    case Activation::tanh:
      return action(std::integral_constant<Activation, Activation::tanh>{});
    case Activation::sigmoid:
      return action(std::integral_constant<Activation, Activation::sigmoid>{});
    case Activation::silu:
      return action(std::integral_constant<Activation, Activation::silu>{});
    case Activation::gelu_tanh:
      return action(std::integral_constant<Activation, Activation::gelu_tanh>{});
  }
}

}  // namespace lockstep
