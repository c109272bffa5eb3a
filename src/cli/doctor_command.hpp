#pragma once

#include "cli/option_table.hpp"

namespace lockstep {

int doctor_command(Arguments arguments);

}  // namespace lockstep
