#include <stdexcept>

#include "comm/nccl/nccl.hpp"

namespace lockstep {

std::string why_no_nccl() { return "this lockstep was built without nccl.h"; }

std::unique_ptr<Collective> make_nccl_collective(Job& /*job*/, Backend& /*backend*/) {
  throw std::logic_error(why_no_nccl());
}

NcclId share_nccl_id(Job& /*job*/) { throw std::logic_error(why_no_nccl()); }

void enqueue_lone_nccl_sum(const NcclId& /*id*/, int /*rank*/, int /*ranks*/, std::span<float> /*values*/) {
  throw std::logic_error(why_no_nccl());
}

}  // namespace lockstep
