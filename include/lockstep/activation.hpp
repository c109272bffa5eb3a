#pragma once

#include <string_view>

namespace lockstep {

enum class Activation { relu, gelu, tanh, sigmoid, silu, gelu_tanh };

/// As in `--model`, in that order.
inline constexpr std::string_view kActivationNames[] = {"relu", "gelu", "tanh", "sigmoid", "silu", "gelu_tanh"};

}  // namespace lockstep
