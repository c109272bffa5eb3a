// A training loop of your own, on collectives that cannot hang: mpirun -n 3 own-loop
// It fits a line to points, of which each rank takes every size-th.

#include <array>
#include <cstdio>
#include <lockstep/job.hpp>

namespace {

lockstep::Result fit_a_line(lockstep::Job& job) {
  constexpr int kPoints = 1000;
  std::array<double, 2> line{1.0 * job.rank(), 0};  // The slope and the intercept.
  job.broadcast(std::span(line), 0, "the starting line");

  job.phase("fitting");  // A report names the phase of a rank that is stuck, and the label that others wait in.
  for (int step = 0; step < 300; ++step) {
    std::array<double, 2> gradient{};
    for (int point = job.rank(); point < kPoints; point += job.size()) {
      const double x = 2.0 * point / kPoints - 1;
      const double error = line[0] * x + line[1] - (3 * x + 2);
      gradient[0] += error * x;
      gradient[1] += error;
      job.progress();  // Work that takes longer than the timeout says that it still advances.
    }
    job.all_reduce(std::span(gradient), "the gradient");
    for (std::size_t i = 0; i < line.size(); ++i) line[i] -= 0.5 * gradient[i] / kPoints;
  }
  if (job.rank() == 0) std::printf("y = %.3f x + %.3f\n", line[0], line[1]);
  return {};
}

}  // namespace

// If one rank throws, freezes or leaves, all end with one report and its exit code.
int main() { return lockstep::run_job({.timeout_seconds = 10}, fit_a_line); }
