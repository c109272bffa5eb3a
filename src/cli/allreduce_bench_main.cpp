#include "cli/job_command.hpp"
#include "core/error.hpp"
#include "doctor/allreduce_bench.hpp"

namespace lockstep {
namespace {

Option::Setter size_setter(std::uint64_t& target) {
  return [&](const std::string& value, const std::string& option) { target = parse_bytes(value, option); };
}

template <class Enum, std::size_t N>
Option::Setter one_or_all(std::vector<Enum>& target, const std::array<std::string_view, N>& names) {
  return [&](const std::string& value, const std::string& option) {
    std::vector<std::string_view> choices(names.begin(), names.end());
    choices.emplace_back("all");
    const std::size_t chosen = parse_choice(value, choices, option);
    target.clear();
    for (std::size_t i = 0; i < N; ++i) {
      if (chosen == i || chosen == N) target.push_back(static_cast<Enum>(i));
    }
  };
}

void require_one(const std::string& value, const std::string& option) {
  if (parse_count(value, option) != 1) refuse("{} is {}; it can only be 1, so start more ranks instead", option, value);
}

void declare_bench(OptionTable& table, BenchOptions& options) {
  table.group("Size");
  table.add("b,minbytes", "SIZE", "The first size (default: 32M)", size_setter(options.min_bytes));
  table.add("e,maxbytes", "SIZE", "The last size (default: 32M)", size_setter(options.max_bytes));
  table.add("i,stepbytes", "SIZE", "What is added between sizes (default: 1M)", size_setter(options.step_bytes));
  table.add("f,stepfactor", "What sizes are multiplied by, in place of -i if above 1", options.step_factor);
  table.group("Measurement");
  table.add("n,iters", "Timed iterations", options.iterations);
  table.add("w,warmup_iters", "Iterations before those", options.warmups);
  table.add("c,check", "Iterations whose results are checked", options.checks);
  table.add("o,op", "NAME", "sum (default), prod, max, min, avg or all", one_or_all(options.ops, kReduceOpNames));
  table.add("d,datatype", "NAME",
            "float (default), half, bfloat16, double, int8, uint8, int32, uint32, int64, uint64 or all",
            one_or_all(options.types, kDataTypeNames));
  static constexpr auto kTimeNames = std::to_array<std::string_view>({"0", "1", "2", "3"});
  table.add("a,average", "Rank 0's time, the average, the least or the greatest", options.time_of, kTimeNames);
  static constexpr auto kBuffersNames = std::to_array<std::string_view>({"transport", "ordinary"});
  table.add("buffers", "Whose memory the buffers are in", options.buffers, kBuffersNames);
  table.add("min-busbw", "Fail if the average bus bandwidth, in GB/s, is lower", options.min_bus_gb_per_second);
  table.add("g,ngpus", "1", "Devices in a rank", require_one);
  table.add("t,nthreads", "1", "Threads that call the all-reduce in a rank", require_one);
  declare(table, options.compute);
}

class BenchCommand final : public JobCommand {
 public:
  BenchCommand()
      : JobCommand({"[mpirun -n N] lockstep-allreduce-bench [options]",
                    "Measures and checks the all-reduce, with the flags and columns of nccl-tests' all_reduce_perf.",
                    "mpirun -n 2 lockstep-allreduce-bench -b 8 -e 128M -f 2"}) {
    declare_bench(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return run_allreduce_bench(job, options_); }

  BenchOptions options_;
};

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::BenchCommand().run(std::vector<std::string>(argv + 1, argv + argc));
}
