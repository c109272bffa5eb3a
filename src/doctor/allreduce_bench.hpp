#pragma once

#include <cstdint>
#include <vector>

#include "comm/reduction.hpp"
#include "lockstep/compute_options.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Whose time a line shows. The numbers are those of nccl-tests' --average.
enum class TimeOf { rank_zero, average, fastest, slowest };

/// Whether the buffers are where the transport is fastest, as a step's gradients are, or are ordinary memory.
enum class BenchBuffers { transport, ordinary };

struct BenchOptions {
  std::uint64_t min_bytes = std::uint64_t{32} << 20;
  std::uint64_t max_bytes = std::uint64_t{32} << 20;
  std::uint64_t step_bytes = std::uint64_t{1} << 20;
  std::uint64_t step_factor = 1;  ///< Replaces `step_bytes` if above 1.
  std::uint64_t iterations = 20;
  std::uint64_t warmups = 1;
  std::uint64_t checks = 1;
  std::vector<DataType> types{DataType::float32};
  std::vector<ReduceOp> ops{ReduceOp::sum};
  TimeOf time_of = TimeOf::average;
  BenchBuffers buffers = BenchBuffers::transport;
  double min_bus_gb_per_second = 0;
  ComputeOptions compute;
};

/// Prints a table on rank 0, and fails if any result is wrong or the average bandwidth too low. The table goes to
/// standard output, unless that is kept for the result.
Result run_allreduce_bench(Job& job, const BenchOptions& options);

}  // namespace lockstep
