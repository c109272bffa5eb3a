// Asks the real cuDNN, without a GPU, whether it has an engine for our graphs within the workspace that we plan for.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "backend/cuda/cudnn.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;

struct Gpu {
  int capability;
  int multiprocessors;
  int shared_bytes;
};

// An A100, an RTX 4090, an H100 and a B200.
constexpr std::array<Gpu, 4> kGpus{{{80, 108, 166'912}, {89, 128, 101'376}, {90, 132, 232'448}, {100, 148, 232'448}}};

std::string described(Gpu gpu) {
  return fmt::format(
      R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {}, "deviceName": "GPU",
          "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "warpSize": 32,
          "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
          "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
          "totalGlobalMem": 80000000000, "l2CacheSize": 50000000, "smClockRateKHz": 1900000,
          "memClockRateKHz": 2600000, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
          "supportCoopLaunch": 1}})",
      10 * gpu.capability, gpu.multiprocessors, gpu.shared_bytes);
}

std::string ask(const CudnnProblem& problem, Gpu gpu, std::size_t workspace_bytes) {
  return ask_cudnn(problem, workspace_bytes, gpu.capability, described(gpu));
}

void expect_engines(const CudnnProblem& problem, std::size_t frontends_bytes = 0) {
  for (const Gpu gpu : kGpus) {
    EXPECT_EQ(ask(problem, gpu, max_workspace_bytes(problem) - frontends_bytes), "")
        << kind_of(problem) << " for " << shape_of(problem) << " on sm_" << gpu.capability;
  }
}

TEST(Cudnn, HasEnginesForConvolutions) {
  using enum CudnnConvolution::Result;
  for (const auto result : {output, input_gradient, filter_gradient}) {
    for (const Storage storage : {Storage::fp32, Storage::bf16}) {
      expect_engines(CudnnConvolution{result, storage, 128, {3, 224, 224}, {7, 2, 3}, {64, 112, 112}});
      expect_engines(CudnnConvolution{result, storage, 128, {512, 7, 7}, {3, 1, 1}, {512, 7, 7}});
      expect_engines(CudnnConvolution{result, storage, 5, {6, 9, 7}, {3, 1, 1}, {5, 9, 7}});
      expect_engines(CudnnConvolution{result, storage, 1, {256, 56, 56}, {1, 2, 0}, {512, 28, 28}});
    }
  }
}

// Beside the engine's workspace, the frontend keeps each query's softmax sum, and may keep its gradient, in fp32.
TEST(Cudnn, HasEnginesForAttention) {
  for (const bool gradients : {false, true}) {
    for (const CudnnAttention& problem : {CudnnAttention{gradients, 8, 1024, {12, 12, 64}, 2304, 2304},
                                          CudnnAttention{gradients, 3, 384, {9, 3, 64}, 576, 192},
                                          CudnnAttention{gradients, 1, 2000, {32, 8, 128}, 4096, 1024}}) {
      const std::size_t queries = problem.samples * problem.length * problem.heads.count;
      expect_engines(problem, gradients ? queries * (problem.heads.width + 1) * sizeof(float) : 0);
    }
  }
}

TEST(Cudnn, RefusesInOneShortLineWhatItCannotDo) {
  const CudnnAttention backward{true, 8, 1024, {12, 12, 64}, 2304, 2304};
  const std::string too_little_workspace = ask(backward, kGpus[2], max_workspace_bytes(backward) / 2);
  const std::string too_wide = ask(CudnnAttention{true, 2, 16, {1, 1, 200}, 200, 200}, kGpus[0], std::size_t{1} << 30);
  const std::string no_engine = ask(backward, {75, 40, 65'536}, max_workspace_bytes(backward));
  for (const std::string& refusal : {too_little_workspace, too_wide, no_engine}) {
    EXPECT_THAT(refusal, testing::MatchesRegex("it refuses \\([^\n]{10,160}\\)"));
  }
  EXPECT_THAT(ask(CudnnAttention{false, 2, 16, {3, 3, 5}, 45, 45}, kGpus[2], 0), HasSubstr("multiple of 8"));
}

// Asked about no GPU in particular, the frontend turns to the runtime. A useless file stands in for another release's.
TEST(Cudnn, TakesOnlyItsOwnReleaseOfTheRuntime) {
  EXPECT_THAT(ask_cudnn(CudnnAttention{false, 2, 16, {3, 3, 8}, 72, 72}, 1 << 20, 0, described(kGpus[2])),
              HasSubstr("stub library"));
}

}  // namespace
}  // namespace lockstep
