#include "backend/cuda/operations.hpp"

namespace lockstep {

void compute(CudaContext& context, const op::Paste& call) {
  const Matrix pixels = call.output.tokens();
  context.launch(row_packs(pixels), PasteKernel{{},
                                                call.overlay(),
                                                in(call.input),
                                                call.input.shape.channels,
                                                out(pixels),
                                                pixels.columns,
                                                call.clears_rest});
}

void compute(CudaContext& context, const op::Upsample& call) {
  const Matrix pixels = call.output.tokens();
  context.launch(row_packs(pixels), UpsampleKernel{{}, call.geometry(), in(call.input), pixels.columns, out(pixels)});
}

}  // namespace lockstep
