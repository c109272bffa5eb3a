#include "support/backend_conformance.hpp"
#include "support/gpu.hpp"

namespace lockstep {
namespace {

auto gpu_makers() {
  return testing::Values(BackendMaker{"Tuned", [] { return open_first_gpu(); }},
                         BackendMaker{"Plain", [] { return open_first_gpu({.tunes = false}); }});
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackendConformance, gpu_makers(), maker_name);
INSTANTIATE_TEST_SUITE_P(Cuda, ImageConformance, gpu_makers(), maker_name);
INSTANTIATE_TEST_SUITE_P(Cuda, SequenceConformance, gpu_makers(), maker_name);
INSTANTIATE_TEST_SUITE_P(Cuda, ModelConformance, gpu_makers(), maker_name);

}  // namespace
}  // namespace lockstep
