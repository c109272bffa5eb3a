#pragma once

#include "cli/option_table.hpp"

namespace lockstep {

// Each returns the exit code.

int train_command(Arguments arguments);
int eval_command(Arguments arguments);
int predict_command(Arguments arguments);

}  // namespace lockstep
