#include "cluster/roll_call.hpp"

namespace lockstep {

std::unique_ptr<RollCall> RollCall::open() { return nullptr; }

}  // namespace lockstep
