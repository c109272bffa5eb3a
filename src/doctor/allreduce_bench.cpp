#include "doctor/allreduce_bench.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cluster/agree.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "doctor/bench_table.hpp"
#include "engine/reduction_check.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxSizes = 100'000;

std::vector<std::uint64_t> sizes_of(const BenchOptions& options) {
  if (options.min_bytes > options.max_bytes) {
    refuse("-b, {}, is above -e, {}; raise -e", options.min_bytes, options.max_bytes);
  }
  const bool multiplies = options.step_factor > 1;
  if (!multiplies && options.step_bytes == 0) refuse("-i is 0; give a step, or a factor with -f");
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = options.min_bytes; size <= options.max_bytes;) {
    if (sizes.size() == kMaxSizes) refuse("that is more than the limit of {} sizes; raise -i, or use -f", kMaxSizes);
    sizes.push_back(size);
    if (multiplies && size > options.max_bytes / options.step_factor) break;
    size = multiplies ? std::max<std::uint64_t>(size * options.step_factor, 1) : size + options.step_bytes;
  }
  return sizes;
}

template <class Enum, std::size_t N>
std::string names_of(const std::vector<Enum>& values, const std::array<std::string_view, N>& names) {
  return values.size() == 1 ? name_in(names, values[0]) : "all";
}

auto facts_of(const BenchOptions& options) {
  const auto fact = [](const char* name, std::uint64_t value) { return Fact{name, std::to_string(value)}; };
  return std::array{fact("-b", options.min_bytes),
                    fact("-e", options.max_bytes),
                    fact("-i", options.step_bytes),
                    fact("-f", options.step_factor),
                    fact("-n", options.iterations),
                    fact("-w", options.warmups),
                    fact("-c", options.checks),
                    Fact{"-d", names_of(options.types, kDataTypeNames)},
                    Fact{"-o", names_of(options.ops, kReduceOpNames)},
                    Fact{"--buffers", options.buffers == BenchBuffers::transport ? "transport" : "ordinary"},
                    Fact{"--min-busbw", fmt::format("{}", options.min_bus_gb_per_second)}};
}

class Bench {
 public:
  Bench(Job& job, const BenchOptions& options) : job_(job), options_(options), engine_(job, options.compute) {
    engine_.backend_memory().reserve(2 * static_cast<double>(options.max_bytes),
                                     "two buffers of the size that -e gives");
    for (Buffer* const buffer : {&source_, &target_}) {
      *buffer = options.buffers == BenchBuffers::transport ? engine_.collective().allocate(options.max_bytes)
                                                           : engine_.backend().allocate(options.max_bytes);
    }
  }

  void print(std::string_view text) const {
    if (job_.rank() != 0) return;
    if (job_.runtime().options().json) return pass_on(fmt::format("{}\n", text));
    if (print_line(text)) return;
    throw_error(FailureKind::storage, "cannot write to standard output: {}", errno_text());
  }

  void print_header() const {
    print(fmt::format(
        "# {} on {}, through {}, with buffers in {} memory; {} warm-up, {} timed and {} checked iterations\n{}",
        format_count(job_.size(), "rank"), format_count(job_.runtime().layout().hosts.size(), "host"),
        engine_.collective().description(),
        options_.buffers == BenchBuffers::transport ? "the transport's" : "ordinary", options_.warmups,
        options_.iterations, options_.checks, table_header()));
  }

  BenchRow measure_row(DataType type, ReduceOp op, std::uint64_t bytes) {
    const std::size_t count = bytes / size_of(type);
    std::byte* const target = target_.as<std::byte>().data();
    return {type, op, count, measure({source_.as<std::byte>().data(), target, count, type, op}),
            measure({target, target, count, type, op})};
  }

 private:
  Measurement measure(const Reduction& reduction) {
    std::uint64_t own_wrong = 0;
    for (std::uint64_t i = 0; i < options_.checks; ++i) own_wrong += count_wrong_elements(engine_, reduction);
    engine_.computing("timing all-reduces");
    repeat(reduction, options_.warmups);
    job_.barrier("the start of timing");
    const double start = now_seconds();
    repeat(reduction, options_.iterations);
    const double own_seconds = (now_seconds() - start) / static_cast<double>(options_.iterations);

    const double seconds = choose_time(all_gather_value(job_, own_seconds, "gathering the times"));
    Measurement measurement = measurement_of(reduction.bytes(), seconds, job_.size());
    const std::vector<std::uint64_t> wrong = all_gather_value(job_, own_wrong, "gathering the errors");
    if (options_.checks > 0) measurement.wrong = std::reduce(wrong.begin(), wrong.end());
    return measurement;
  }

  void repeat(const Reduction& reduction, std::uint64_t times) {
    Collective& collective = engine_.collective();
    // A GPU shows the watchdog progress only between two runs of them.
    constexpr std::size_t kMaxBytesInARun = std::size_t{256} << 20;
    constexpr std::size_t kMaxRun = 1000;
    for_each_run(times, std::clamp<std::size_t>(kMaxBytesInARun / (reduction.bytes() + 1), 1, kMaxRun), [&](Range run) {
      collective.await(collective.repeat_all_reduce(reduction, run.size(), "a timed all-reduce"));
    });
    job_.runtime().wait(engine_.backend().fence());
  }

  double choose_time(const std::vector<double>& seconds) const {
    if (options_.time_of == TimeOf::rank_zero) return seconds.front();
    if (options_.time_of == TimeOf::fastest) return std::ranges::min(seconds);
    if (options_.time_of == TimeOf::slowest) return std::ranges::max(seconds);
    return std::reduce(seconds.begin(), seconds.end()) / job_.size();
  }

  Job& job_;
  const BenchOptions& options_;
  Engine engine_;
  Buffer source_;
  Buffer target_;
};

}  // namespace

Result run_allreduce_bench(Job& job, const BenchOptions& options) {
  if (options.iterations == 0) refuse("-n is 0; time at least 1 iteration");
  const std::vector<std::uint64_t> sizes = sizes_of(options);
  agree_on_options(job, facts_of(options));
  Bench bench(job, options);
  bench.print_header();
  std::vector<BenchRow> rows;
  for (const DataType type : options.types) {
    for (const ReduceOp op : options.ops) {
      for (const std::uint64_t bytes : sizes)
        bench.print(table_row(rows.emplace_back(bench.measure_row(type, op, bytes))));
    }
  }
  bench.print(table_footer(rows));
  const double bandwidth = broadcast_value(job, average_bus_bandwidth(rows), 0, "sending the bandwidth");
  Result result{.extra_fields{{"avg_busbw", json_line(bandwidth)}, {"rows", rows_as_json(rows)}}};
  job.runtime().watchdog().set_extra_fields(result.extra_fields);
  if (total_wrong(rows) > 0) {
    throw_error(FailureKind::internal, "the all-reduce got {} wrong", format_count(total_wrong(rows), "element"));
  }
  if (bandwidth < options.min_bus_gb_per_second) {
    throw JointError(FailureKind::network,
                     fmt::format("the average bus bandwidth is {:.3g} GB/s, below the {} of --min-busbw. lockstep "
                                 "doctor marks the slow links.",
                                 bandwidth, options.min_bus_gb_per_second),
                     {});
  }
  return result;
}

}  // namespace lockstep
