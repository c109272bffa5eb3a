// Times the dense layers' three matmuls on each engine, on one thread, at the shapes of the benchmark's workloads.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <functional>
#include <limits>
#include <vector>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

struct Shape {
  std::size_t rows;
  std::size_t inputs;
  std::size_t outputs;
};

constexpr Shape kShapes[] = {{32, 10, 16},   {32, 16, 1},     {64, 100, 10},     {64, 128, 100},  {64, 784, 512},
                             {64, 512, 256}, {64, 256, 10},   {256, 1024, 1024}, {256, 1024, 10}, {32, 2048, 2048},
                             {32, 2048, 10}, {64, 640, 300},  {512, 784, 512},   {128, 768, 768}, {256, 1000, 1000},
                             {16, 784, 256}, {1024, 512, 512}};
constexpr double kOperationsPerRound = 1e8;
constexpr int kRounds = 9;

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

class Matrices {
 public:
  Matrix add(std::size_t rows, std::size_t columns) {
    const std::span<float> values = buffers_.emplace_back(allocate_host(rows * columns * sizeof(float))).floats();
    std::fill(values.begin(), values.end(), 0.01F);
    return {values.data(), rows, columns};
  }

 private:
  std::vector<Buffer> buffers_;
};

// The engines take turns and each keeps its best round, so that a busy moment does not decide.
void compare(std::span<const std::unique_ptr<Backend>> backends, Shape shape, std::string_view pass,
             const std::function<void(Backend&)>& call) {
  const auto operations = static_cast<double>(2 * shape.rows * shape.inputs * shape.outputs);
  const int repeats = std::clamp(static_cast<int>(kOperationsPerRound / operations), 1, 1000);
  std::vector<double> best_seconds(backends.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t engine = 0; engine < backends.size(); ++engine) {
      const double start = thread_seconds();
      for (int repeat = 0; repeat < repeats; ++repeat) call(*backends[engine]);
      best_seconds[engine] = std::min(best_seconds[engine], (thread_seconds() - start) / repeats);
    }
  }
  fmt::print("{:>5} {:>6} {:>7} {:<10}", shape.rows, shape.inputs, shape.outputs, pass);
  for (const double seconds : best_seconds) {
    fmt::print(" {:>10.2f} us {:>5.1f} GF/s", seconds * 1e6, operations / seconds / 1e9);
  }
  fmt::print("\n");
}

void compare_passes(std::span<const std::unique_ptr<Backend>> backends, Shape shape) {
  Matrices matrices;
  const Matrix input = matrices.add(shape.rows, shape.inputs);
  const Matrix input_gradient = matrices.add(shape.rows, shape.inputs);
  const Matrix output = matrices.add(shape.rows, shape.outputs);
  const op::DenseView<const float> layer{matrices.add(shape.outputs, shape.inputs),
                                         matrices.add(1, shape.outputs).data};
  const op::DenseView<float> gradients{matrices.add(shape.outputs, shape.inputs), matrices.add(1, shape.outputs).data};
  compare(backends, shape, "forward",
          [&](Backend& backend) { backend.run(op::Dense{input, layer, Fused::relu, output}); });
  compare(backends, shape, "parameters",
          [&](Backend& backend) { backend.run(op::DenseParameterGradients{input, output, gradients}); });
  compare(backends, shape, "input", [&](Backend& backend) {
    backend.run(op::DenseInputGradient{input, Fused::relu, {layer.weight}, output, input_gradient});
  });
}

void compare_engines() {
  std::vector<std::unique_ptr<Backend>> backends;
  fmt::print("{:>5} {:>6} {:>7} {:<10}", "rows", "inputs", "outputs", "pass");
  for (const MatmulEngineFactory factory : {make_eigen_matmul, make_blocked_matmul, make_onednn_bf16_matmul}) {
    if (const auto engine = factory()) {
      fmt::print(" {:>24}", engine->name());
      backends.push_back(std::make_unique<CpuBackend>(1, factory));
    }
  }
  fmt::print("\n");
  for (const Shape shape : kShapes) compare_passes(backends, shape);
}

}  // namespace
}  // namespace lockstep

int main() { lockstep::compare_engines(); }
