#pragma once

#include <string_view>

namespace lockstep {

enum class Activation { relu, gelu, tanh, sigmoid };

/// As in `--model`, in that order.
inline constexpr std::string_view kActivationNames[] = {"relu", "gelu", "tanh", "sigmoid"};

}  // namespace lockstep
