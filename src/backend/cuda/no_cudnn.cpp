#include "backend/cuda/cudnn.hpp"
#include "core/error.hpp"

namespace lockstep {

std::unique_ptr<Cudnn> open_cudnn(cudaStream_t /*stream*/, bool /*allows_tf32*/) {
  refuse("this lockstep was built without cuDNN's frontend");
}

}  // namespace lockstep
