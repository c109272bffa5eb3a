#pragma once

namespace lockstep {

enum class Activation { relu, gelu, tanh, sigmoid };

}  // namespace lockstep
