#include <stdexcept>

#include "comm/nccl/nccl.hpp"

namespace lockstep {

std::string why_no_nccl() { return "this lockstep was built without nccl.h"; }

std::string nccl_version() { throw std::logic_error(why_no_nccl()); }

std::unique_ptr<Collective> make_nccl_collective(Job& /*job*/, Backend& /*backend*/) {
  throw std::logic_error(why_no_nccl());
}

NcclId share_nccl_id(Job& /*job*/) { throw std::logic_error(why_no_nccl()); }

void try_lone_nccl_sum(const NcclId& /*id*/, int /*rank*/, int /*ranks*/, std::span<float> /*values*/,
                       const std::function<void()>& /*joined*/, const std::function<bool()>& /*stream_is_idle*/) {
  throw std::logic_error(why_no_nccl());
}

}  // namespace lockstep
