// The one file that includes cuDNN's frontend, which takes long to compile.

#include "backend/cuda/cudnn.hpp"

#include <dlfcn.h>

#include <map>

#include "backend/cuda/runtime.hpp"
#include "core/error.hpp"

namespace {

const std::string kOwnRuntime = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);

// The frontend takes the first runtime that it can open, and tries CUDA 12's before 13's.
void* open_unless_other_runtime(const char* name, int flags) {
  return std::string_view(name).starts_with("libcudart.so.") && name != kOwnRuntime ? nullptr : dlopen(name, flags);
}

}  // namespace

#define dlopen open_unless_other_runtime
#include <cudnn_frontend.h>
#undef dlopen

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace lockstep {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Sizes = std::vector<std::int64_t>;

void load_cudnn() {
  if (fe::cudnn_dlhandle != nullptr) return;
  // The frontend opens the shared runtime by name, and then finds this one. Both runtimes use the device's one context.
  open_nvidia_library(kOwnRuntime);
  fe::cudnn_dlhandle = open_nvidia_library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR), LOCKSTEP_CUDNN_LIBRARY_DIR);
}

void check(fe::error_t status) {
  if (status.is_bad()) throw Error(FailureKind::internal, status.get_message());
}

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw_error(FailureKind::internal, "{} failed with {}", call, fe::detail::get_error_string(status));
}

template <class... Size>
Sizes sizes(Size... each) {
  return {static_cast<std::int64_t>(each)...};
}

struct TensorLayout {
  Sizes dimensions;
  Sizes strides;
};

TensorLayout channels_last(std::size_t count, Shape shape) {
  return {sizes(count, shape.channels, shape.height, shape.width),
          sizes(shape.size(), 1, shape.width * shape.channels, shape.channels)};
}

/// A graph whose tensors are numbered as its plan's operands are.
class OperandGraph {
 public:
  /// Without a `capability`, it is for the current device.
  explicit OperandGraph(const CudnnProblem& problem, std::optional<int> capability = {}) {
    if (capability) graph.set_sm_version(*capability);
    graph.set_intermediate_data_type(fe::DataType_t::FLOAT).set_compute_data_type(fe::DataType_t::FLOAT);
    std::visit([this](const auto& one) { describe(one); }, problem);
  }

  /// Leaves only the deterministic engines that keep the precision and fit the workspace, and throws if there is none.
  /// Without a `handle`, the graph needs its device's properties.
  void choose_engines(cudnnHandle_t handle, bool allows_tf32, std::size_t workspace_bytes) {
    std::vector<fe::NumericalNote_t> unwanted{fe::NumericalNote_t::NONDETERMINISTIC,
                                              fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION};
    if (is_fp32_) unwanted.push_back(fe::NumericalNote_t::DOWN_CONVERT_INPUTS);
    if (is_fp32_ && !allows_tf32) unwanted.push_back(fe::NumericalNote_t::TENSOR_CORE);
    check(graph.validate());
    check(graph.build_operation_graph(handle));
    check(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    graph.deselect_numeric_notes(unwanted);
    graph.deselect_workspace_greater_than(static_cast<std::int64_t>(workspace_bytes));
    check(graph.check_support());
  }

  fe::graph::Graph graph;
  std::size_t tensors = 0;

 private:
  // cuDNN's ids start at 1.
  GraphTensor input(std::int64_t operand, const TensorLayout& layout) {
    ++tensors;
    return graph.tensor(
        fe::graph::Tensor_attributes().set_uid(operand + 1).set_dim(layout.dimensions).set_stride(layout.strides));
  }

  void output(const GraphTensor& tensor, std::int64_t operand, const TensorLayout& layout) {
    ++tensors;
    tensor->set_output(true).set_uid(operand + 1).set_dim(layout.dimensions).set_stride(layout.strides);
  }

  template <class Attributes>
  static Attributes sliding(Window window) {
    Attributes attributes;
    attributes.set_padding(sizes(window.padding, window.padding))
        .set_stride(sizes(window.stride, window.stride))
        .set_dilation({1, 1});
    return attributes;
  }

  void describe(const CudnnConvolution& problem) {
    const Window window = problem.window;
    const TensorLayout x = channels_last(problem.samples, problem.input);
    const TensorLayout w = channels_last(problem.output.channels, {problem.input.channels, window.size, window.size});
    const TensorLayout y = channels_last(problem.samples, problem.output);
    is_fp32_ = problem.storage == Storage::fp32;
    graph.set_io_data_type(is_fp32_ ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16);
    switch (problem.result) {
      case CudnnConvolution::Result::output:
        return output(graph.conv_fprop(input(0, x), input(1, w), sliding<fe::graph::Conv_fprop_attributes>(window)), 2,
                      y);
      case CudnnConvolution::Result::input_gradient:
        return output(graph.conv_dgrad(input(2, y), input(1, w), sliding<fe::graph::Conv_dgrad_attributes>(window)), 0,
                      x);
      case CudnnConvolution::Result::filter_gradient:
        return output(graph.conv_wgrad(input(2, y), input(0, x), sliding<fe::graph::Conv_wgrad_attributes>(window)), 1,
                      w);
    }
  }

  void describe(const CudnnAttention& problem) {
    const op::Heads heads = problem.heads;
    const auto layout = [&](std::size_t count, std::size_t width, std::size_t row_stride) {
      return TensorLayout{sizes(problem.samples, count, problem.length, width),
                          sizes(problem.length * row_stride, width, row_stride, 1)};
    };
    const TensorLayout queries = layout(heads.count, heads.width, problem.query_stride);
    const TensorLayout keys = layout(heads.kv_count, heads.width, problem.key_stride);
    const TensorLayout outputs = layout(heads.count, heads.width, heads.count * heads.width);
    const TensorLayout sums{sizes(problem.samples, heads.count, problem.length, 1),
                            sizes(heads.count * problem.length, problem.length, 1, 1)};
    const float scale = heads.scale();
    graph.set_io_data_type(fe::DataType_t::BFLOAT16);
    const GraphTensor q = input(0, queries);
    const GraphTensor k = input(1, keys);
    const GraphTensor v = input(2, keys);
    if (!problem.gradients) {
      const auto [o, stats] =
          graph.sdpa(q, k, v,
                     fe::graph::SDPA_attributes().set_generate_stats(true).set_attn_scale(scale).set_causal_mask(
                         problem.is_causal));
      output(o, 3, outputs);
      output(stats, 4, sums);
      stats->set_data_type(fe::DataType_t::FLOAT);
      return;
    }
    const GraphTensor stats = input(4, sums);
    stats->set_data_type(fe::DataType_t::FLOAT);
    const auto [dq, dk, dv] = graph.sdpa_backward(q, k, v, input(3, outputs), input(5, outputs), stats,
                                                  fe::graph::SDPA_backward_attributes()
                                                      .set_attn_scale(scale)
                                                      .set_causal_mask(problem.is_causal)
                                                      .set_deterministic_algorithm(true));
    output(dq, 6, queries);
    output(dk, 7, keys);
    output(dv, 8, keys);
  }

  bool is_fp32_ = false;
};

// The whole of it has dozens of lines, with the graph and each engine's reason. CUDNN_LOGLEVEL_DBG=2 shows those.
std::string refusal_from(const std::exception& error) {
  constexpr std::size_t kMaxLength = 160;
  const std::string_view text = error.what();
  return fmt::format("it refuses ({})", text.substr(0, std::min(text.find_first_of("\n{"), kMaxLength)));
}

class CudnnPlan final : public LibraryPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, const CudnnProblem& problem, bool allows_tf32) : handle_(handle), graph_(problem) {
    kind = kind_of(problem);
    shape = shape_of(problem);
    try {
      graph_.choose_engines(handle, allows_tf32, max_workspace_bytes(problem));
      check(graph_.graph.build_plans(handle));
      std::int64_t bytes = 0;
      check(graph_.graph.get_workspace_size(bytes));
      workspace_bytes = static_cast<std::size_t>(bytes);
      // The frontend adds some of its own to the engine's.
      if (workspace_bytes > max_workspace_bytes(problem)) refusal = "it needs more workspace than was planned";
    } catch (const std::exception& error) {
      refusal = refusal_from(error);
    }
  }

  void run(const Operands& operands) const override {
    std::unordered_map<std::int64_t, void*> tensors;
    for (std::size_t i = 0; i < graph_.tensors; ++i)
      tensors[static_cast<std::int64_t>(i) + 1] = const_cast<void*>(operands[i]);
    check(graph_.graph.execute(handle_, tensors, const_cast<void*>(operands[graph_.tensors])));
  }

 private:
  cudnnHandle_t handle_;
  OperandGraph graph_;
};

class LoadedCudnn final : public Cudnn {
 public:
  LoadedCudnn(cudaStream_t stream, bool allows_tf32) : allows_tf32_(allows_tf32) {
    cudnnHandle_t handle = nullptr;
    check(fe::detail::create_handle(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(fe::detail::set_stream(handle, stream), "cudnnSetStream");
  }

  const LibraryPlan& plan(const CudnnProblem& problem) override {
    return plans_.try_emplace(problem, handle_.get(), problem, allows_tf32_).first->second;
  }

 private:
  struct Destroy {
    void operator()(cudnnHandle_t handle) const {
      if (may_wait_for_gpu()) fe::detail::destroy_handle(handle);
    }
  };

  bool allows_tf32_;
  std::unique_ptr<cudnnContext, Destroy> handle_;
  std::map<CudnnProblem, CudnnPlan> plans_;
};

}  // namespace

std::unique_ptr<Cudnn> open_cudnn(cudaStream_t stream, bool allows_tf32) {
  load_cudnn();
  return std::make_unique<LoadedCudnn>(stream, allows_tf32);
}

std::string ask_cudnn(const CudnnProblem& problem, std::size_t workspace_bytes, int capability,
                      std::string_view device) {
  load_cudnn();
  const auto properties = std::make_shared<fe::DeviceProperties>();
  check(properties->deserialize({device.begin(), device.end()}));
  OperandGraph described(problem, capability);
  described.graph.set_device_properties(properties);
  try {
    described.choose_engines(nullptr, /*allows_tf32=*/true, workspace_bytes);
    return "";
  } catch (const std::exception& error) {
    return refusal_from(error);
  }
}

}  // namespace lockstep
