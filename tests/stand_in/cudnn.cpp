// Takes the place of src/backend/cuda/cudnn.cpp. Its plans follow the definitions, and ask for all the workspace that
// they may have. tests/programs/cudnn_graph_test.cpp asks the real library.

#include "backend/cuda/cudnn.hpp"

#include <map>

#include "core/error.hpp"
#include "stand_in/matrices.hpp"
#include "stand_in/runtime.hpp"
#include "stand_in/settings.hpp"

namespace lockstep {
namespace {

using stand_in::DeviceMatrix;
using stand_in::Floats;
using Operands = LibraryPlan::Operands;

void write_result(const DeviceMatrix& target, const Floats& values) {
  target.write(values * (stand_in::has_fault("wrong-cudnn") ? 1.1F : 1));
}

/// Each has a column for each pixel or filter.
std::vector<DeviceMatrix> matrices_of(const CudnnConvolution& problem, const Operands& operands) {
  const auto matrix = [&](std::size_t index, std::size_t rows, std::size_t columns) {
    return DeviceMatrix{operands[index], problem.storage, rows, columns, 1, rows};
  };
  const std::size_t area = problem.window.size * problem.window.size;
  return {matrix(0, problem.input.channels, problem.samples * problem.input.pixels()),
          matrix(1, area * problem.input.channels, problem.output.channels),
          matrix(2, problem.output.channels, problem.samples * problem.output.pixels())};
}

void compute(const CudnnConvolution& problem, const std::vector<DeviceMatrix>& matrices, bool as_tf32) {
  using enum CudnnConvolution::Result;
  const auto channels = Eigen::Index(problem.input.channels);
  Floats images = problem.result == input_gradient ? Floats::Zero(channels, Eigen::Index(matrices[0].columns))
                                                   : matrices[0].read(as_tf32);
  Floats windows = problem.result == input_gradient
                       ? Floats(matrices[1].read(as_tf32) * matrices[2].read(as_tf32))
                       : Floats::Zero(Eigen::Index(matrices[1].rows), Eigen::Index(matrices[2].columns));
  const Shape result = problem.output;
  for (std::size_t at = 0; at < matrices[2].columns; ++at) {
    problem.window.for_each_pixel(
        problem.input, at / result.width % result.height, at % result.width, [&](std::size_t place, std::size_t pixel) {
          auto in_window = windows.col(Eigen::Index(at)).segment(Eigen::Index(place) * channels, channels);
          auto in_image = images.col(Eigen::Index(at / result.pixels() * problem.input.pixels() + pixel));
          if (problem.result == input_gradient) in_image += in_window;
          if (problem.result != input_gradient) in_window = in_image;
        });
  }
  if (problem.result == input_gradient) return write_result(matrices[0], images);
  if (problem.result == output)
    return write_result(matrices[2], Floats(matrices[1].read(as_tf32).transpose()) * windows);
  write_result(matrices[1], windows * Floats(matrices[2].read(as_tf32).transpose()));
}

/// Each has a row for each token, but the logsumexps have one for each head of each sample.
std::vector<DeviceMatrix> matrices_of(const CudnnAttention& problem, const Operands& operands) {
  const op::Heads heads = problem.heads;
  const auto tokens = [&](std::size_t index, std::size_t count, std::size_t stride) {
    if ((reinterpret_cast<std::uintptr_t>(operands[index]) | bytes_of(Storage::bf16, stride)) % 16 != 0)
      stand_in::fail("cuDNN's attention needs rows on 16 bytes");
    return DeviceMatrix{operands[index],     Storage::bf16, problem.samples * problem.length,
                        count * heads.width, stride,        1};
  };
  const auto queries = [&](std::size_t index) { return tokens(index, heads.count, problem.query_stride); };
  const auto keys = [&](std::size_t index) { return tokens(index, heads.kv_count, problem.key_stride); };
  const auto outputs = [&](std::size_t index) { return tokens(index, heads.count, heads.count * heads.width); };
  std::vector all{
      queries(0), keys(1), keys(2), outputs(3),
      DeviceMatrix{operands[4], Storage::fp32, problem.samples * heads.count, problem.length, problem.length, 1}};
  if (problem.gradients) all.insert(all.end(), {outputs(5), queries(6), keys(7), keys(8)});
  return all;
}

void compute(const CudnnAttention& problem, const std::vector<DeviceMatrix>& matrices, bool /*as_tf32*/) {
  enum Operand { query, key, value, output, logsumexps, of_output, of_query, of_key, of_value };
  const std::size_t first_result = problem.gradients ? of_query : output;
  std::vector<Floats> all;
  for (const DeviceMatrix& matrix : matrices) {
    all.push_back(all.size() < first_result ? matrix.read()
                                            : Floats::Zero(Eigen::Index(matrix.rows), Eigen::Index(matrix.columns)));
  }
  const op::Heads heads = problem.heads;
  const auto length = Eigen::Index(problem.length);
  const float scale = 1 / std::sqrt(static_cast<float>(heads.width));
  for (std::size_t at = 0; at < problem.samples * heads.count; ++at) {
    const auto head = [&](Operand which) {
      const bool is_shared = which == key || which == value || which >= of_key;
      const std::size_t index = at % heads.count / (is_shared ? heads.count / heads.kv_count : 1);
      return all[which].block(Eigen::Index(at / heads.count) * length, Eigen::Index(index * heads.width), length,
                              Eigen::Index(heads.width));
    };
    const auto product = [](const Floats& left, const Floats& right) -> Floats { return left * right; };
    Floats scores = scale * product(head(query), head(key).transpose());
    if (problem.is_causal) scores.triangularView<Eigen::StrictlyUpper>().setConstant(-INFINITY);
    const auto exponentials = [&](const Eigen::VectorXf& offsets) -> Floats {
      return (scores.colwise() - offsets).unaryExpr([](float score) { return std::exp(score); });
    };
    auto sums = all[logsumexps].row(Eigen::Index(at));
    if (!problem.gradients) {
      const Eigen::VectorXf largest = scores.rowwise().maxCoeff();
      sums = (largest.array() + exponentials(largest).rowwise().sum().array().log()).transpose();
      head(output) = product(exponentials(sums.transpose()), head(value));
      continue;
    }
    const Floats probabilities = exponentials(sums.transpose());
    const Eigen::VectorXf means = head(of_output).cwiseProduct(head(output)).rowwise().sum();
    const Floats of_scores =
        scale * probabilities.cwiseProduct(product(head(of_output), head(value).transpose()).colwise() - means);
    head(of_query) = product(of_scores, head(key));
    head(of_key) += product(of_scores.transpose(), head(query));
    head(of_value) += product(probabilities.transpose(), head(of_output));
  }
  for (std::size_t i = first_result; i < all.size(); ++i) write_result(matrices[i], all[i]);
}

class StandInPlan final : public LibraryPlan {
 public:
  StandInPlan(const CudnnProblem& problem, cudaStream_t stream, bool allows_tf32)
      : problem_(problem), stream_(stream), allows_tf32_(allows_tf32) {
    kind = kind_of(problem);
    shape = shape_of(problem);
    workspace_bytes = max_workspace_bytes(problem);
  }

  void run(const Operands& operands) const override {
    const auto launch = [&](const auto& problem) {
      const std::vector<DeviceMatrix> matrices = matrices_of(problem, operands);
      for (const DeviceMatrix& matrix : matrices)
        stand_in::require_on_device(matrix.data, matrix.bytes(), "cuDNN's operand");
      stand_in::require_on_device(operands[matrices.size()], workspace_bytes, "cuDNN's workspace");
      return stand_in::launch(kind, stream_,
                              [problem, matrices, as_tf32 = allows_tf32_] { compute(problem, matrices, as_tf32); });
    };
    if (std::visit(launch, problem_) != cudaSuccess) throw Error(FailureKind::internal, "cuDNN's launch failed");
  }

 private:
  CudnnProblem problem_;
  cudaStream_t stream_;
  bool allows_tf32_;
};

class StandInCudnn final : public Cudnn {
 public:
  StandInCudnn(cudaStream_t stream, bool allows_tf32) : stream_(stream), allows_tf32_(allows_tf32) {}

  const LibraryPlan& plan(const CudnnProblem& problem) override {
    return plans_.try_emplace(problem, problem, stream_, allows_tf32_).first->second;
  }

 private:
  cudaStream_t stream_;
  bool allows_tf32_;
  std::map<CudnnProblem, StandInPlan> plans_;
};

}  // namespace

std::unique_ptr<Cudnn> open_cudnn(cudaStream_t stream, bool allows_tf32) {
  if (stand_in::has_fault("no-cudnn")) refuse("the stand-in has no cuDNN");
  return std::make_unique<StandInCudnn>(stream, allows_tf32);
}

}  // namespace lockstep
