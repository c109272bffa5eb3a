// The stand-in says no to each fault that it is meant to catch. tests/e2e/test_gpu_plans.py has those of the dry mode.

#include <gmock/gmock.h>

#include <csignal>
#include <numeric>

#include "backend/cuda/runtime.hpp"
#include "core/error.hpp"
#include "stand_in/planted_kernels.hpp"
#include "support/backend_conformance.hpp"
#include "support/gpu.hpp"

namespace lockstep {
namespace {

using stand_in::Planted;
using testing::HasSubstr;
using testing::ThrowsMessage;

class StandIn : public testing::Test {
 protected:
  static constexpr std::size_t kCount = 2 * stand_in::kPlantedThreads;

  StandIn() {
    std::iota(host.floats().begin(), host.floats().end(), 0.0F);
    copy(device, host, cudaMemcpyHostToDevice);
  }

  void copy(const Buffer& target, const Buffer& source, cudaMemcpyKind kind) {
    check_cuda(
        cudaMemcpyAsync(target.floats().data(), source.floats().data(), kCount * sizeof(float), kind, stream.get()),
        "copying");
    spin_until_finished(stream.fence());
  }

  void launch(Planted fault, float* values) { check_cuda(launch_planted(fault, values, stream.get()), "launching"); }

  float first_value() { return copy(host, device, cudaMemcpyDeviceToHost), host.floats().front(); }

  CudaStream stream;
  Buffer host = allocate_pinned(kCount * sizeof(float));
  Buffer device = allocate_device(kCount * sizeof(float));
  float* data = device.floats().data();
};

TEST_F(StandIn, RunsAKernelWithItsSharedMemoryBarriersAndShuffles) {
  launch(Planted::nothing, data);
  EXPECT_EQ(first_value(), 62);
  EXPECT_EQ(host.floats()[65], 127);
}

TEST_F(StandIn, CatchesEachFaultOfAKernel) {
  using enum Planted;
  const std::pair<Planted, const char*> faults[] = {{two_writers, "race in global memory"},
                                                    {two_blocks, "race in global memory"},
                                                    {read_then_write, "race in global memory"},
                                                    {no_barrier, "race in shared memory"},
                                                    {stale_shared, "its block has not written"},
                                                    {overrun, "reads outside any allocation"},
                                                    {misaligned, "misaligned"},
                                                    {parted_warp, "lanes of a warp part"},
                                                    {parted_block, "miss a barrier"}};
  for (const auto& fault : faults) EXPECT_DEATH((launch(fault.first, data), first_value()), fault.second);
}

TEST_F(StandIn, KeepsTheHostAndTheDeviceToTheirOwnMemory) {
  EXPECT_EXIT(*static_cast<volatile float*>(data) = 1, testing::KilledBySignal(SIGSEGV), "");
  Floats pageable(kCount);
  EXPECT_DEATH((launch(Planted::nothing, pageable.data()), first_value()), "outside any allocation");
  EXPECT_EQ(cudaMemcpyAsync(data, pageable.data(), sizeof(float), cudaMemcpyHostToDevice, stream.get()),
            cudaErrorInvalidValue);
  float* const freed = allocate_device(kCount * sizeof(float)).floats().data();
  EXPECT_DEATH((launch(Planted::nothing, freed), first_value()), "outside any allocation");
}

TEST_F(StandIn, RunsOutOfMemory) {
  const std::size_t free = device_memory_bytes().first;
  EXPECT_THAT([&] { allocate_device(free + 1); }, ThrowsMessage<Error>(HasSubstr("not enough memory on the GPU")));
}

TEST_F(StandIn, ReplaysWhatItCapturedWithTheArgumentsOfThen) {
  const CudaGraph graph(stream.get(), [&] { launch(Planted::nothing, data); });
  EXPECT_EQ(first_value(), 0);
  for (const float expected : {62.0F, 0.0F, 62.0F}) {
    graph.launch(stream.get());
    EXPECT_EQ(first_value(), expected);
  }
}

TEST_F(StandIn, RefusesToAllocateOrWaitInACapture) {
  CudaStream other;
  const std::function<void()> faults[] = {
      [] { allocate_device(4); }, [&] { stream.fence().finished(); },
      [&] { launch_planted(Planted::nothing, data, other.get()), stream.follow(other.fence()); }};
  for (const std::function<void()>& fault : faults) EXPECT_THROW(CudaGraph(stream.get(), fault), Error);
  spin_until_finished(other.fence());
}

TEST(StandInMatmul, KeepsOnlyTf32sBitsOfItsFactors) {
  constexpr float kLostInTf32 = 0x1p-12F;
  for (const Precision precision : {Precision::fp32, Precision::tf32}) {
    BackendRig rig(open_first_gpu({.precision = precision}));
    const Matrix result = rig.result(1, 1);
    rig->run(op::Dense{rig.put({1 + kLostInTf32}, 1, 1), {rig.put({1}, 1, 1)}, Fused::nothing, result});
    EXPECT_EQ(rig.get(result).front(), precision == Precision::tf32 ? 1 : 1 + kLostInTf32);
  }
}

}  // namespace
}  // namespace lockstep
