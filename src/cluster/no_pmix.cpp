#include "cluster/pmix_roll_call.hpp"

namespace lockstep {

std::unique_ptr<RollCall> open_roll_call() { return nullptr; }

}  // namespace lockstep
