#include "backend/cpu/convolver.hpp"

namespace lockstep {

std::unique_ptr<MatmulEngine> make_onednn_bf16_matmul() { return nullptr; }
std::unique_ptr<Convolver> make_onednn_convolver(Storage /*factors*/) { return nullptr; }

}  // namespace lockstep
