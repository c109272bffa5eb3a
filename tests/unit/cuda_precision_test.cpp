// Each layer's results on the GPU against the CPU's, in each precision, tuned and plain.

#include <fmt/format.h>

#include "backend/cpu/cpu_backend.hpp"
#include "core/text.hpp"
#include "models/models.hpp"
#include "support/custom_models.hpp"
#include "support/gpu.hpp"
#include "support/network_rig.hpp"

namespace lockstep {
namespace {

struct PrecisionCase {
  const char* name;
  const char* model;
  Shape input;
  std::size_t outputs;  ///< Or the vocabulary.
  std::size_t rows;
  bool has_kinks = false;  ///< Rounding may flip a ReLU or a maximum, and so change a gradient by more than itself.
  bool has_lora = false;   ///< On a base in bf16.
};

// Between them they have every operation. "Padded" is large enough to be padded for the tensor cores, "Tall" sums its
// columns in two passes, "Long" has two blocks of queries, and "Wordy" gives each row of logits a block of threads.
const auto kPrecisionCases = std::to_array<PrecisionCase>({
    {"Dense", "24,gelu_tanh,residual(24,tanh),layernorm,gelu,dropout:0.2,19,sigmoid,5", {13}, 5, 21},
    {"Padded", "171,silu,165,gelu_tanh,3", {163}, 3, 157},
    {"Tall", "conv:3,batchnorm,tanh,avgpool,2", {1, 25, 23}, 2, 9},
    {"Rectified", "32,relu,16,relu,4", {16}, 4, 64, true},
    {"Convolutions",
     "conv:8,silu,residual(conv:8:1,batchnorm,tanh),conv:16:3:2,batchnorm,silu,avgpool,3",
     {3, 9, 7},
     3,
     9},
    {"Pools", "conv:8,batchnorm,relu,maxpool,conv:5,relu,flatten,3", {8, 8, 8}, 3, 16, true},
    {"Gpt", "gpt2:layers=2,heads=2,width=32", {16}, 67, 3},
    {"GptWithDropout", "gpt2:layers=1,heads=3,width=15,dropout=0.2", {9}, 11, 2},
    {"Long", "gpt2:layers=1,heads=1,width=8", {260}, 11, 1},
    {"Wordy", "gpt2:layers=1,heads=1,width=8", {4}, 2050, 2},
    {"GeluBesideResidual", "16,residual(gelu_tanh),16,gelu_tanh,8,3", {8}, 3, 8},
    {"Llama", "llama:layers=2,heads=4,kv-heads=2,width=64", {16}, 29, 2},
    {"GptWithLora", "gpt2:layers=2,heads=2,width=32", {16}, 67, 3, false, true},
    {"LlamaWithLora", "llama:layers=1,heads=4,kv-heads=2,width=200", {150}, 29, 2, false, true},
    {"Vit", "vit:layers=1,heads=2,width=16,patch=2", {3, 6, 4}, 3, 3},
    {"LongVitWithDropout", "vit:layers=1,heads=1,width=16,patch=1,dropout=0.2", {3, 16, 17}, 3, 2},
    {"VitWithLora", "vit:layers=1,heads=2,width=16,patch=2", {3, 6, 4}, 3, 3, false, true},
    {"Pixels", "@pixels", {2, 6, 10}, 3, 3},
    {"Mixed", "@mixed", {56}, 3, 9, true},
    {"Tagger", "@tagger", {40}, 3, 4},
});

using NamedResults = std::vector<std::pair<std::string, Floats>>;

class ResultRecorder final : public LayerObserver {
 public:
  explicit ResultRecorder(BackendRig& rig) : rig_(rig) {}

  void after_forward(const Node& node, const Tensors& tensors) override {
    record("the output of " + node.name, tensors.output);
    after_backward(node, tensors);  // A loss has written its gradients already.
  }

  void after_backward(const Node& node, const Tensors& tensors) override {
    for (const Tensor& gradient : tensors.input_gradients) {
      if (gradient.data != nullptr) record("the gradient before " + node.name, gradient);
    }
  }

  void record(const std::string& name, ConstMatrix values) {
    const Matrix widened = rig_.result(values.rows, values.columns);
    rig_->run(op::Add{values, {}, Fused::nothing, widened});
    results.emplace_back(name, rig_.get(widened));
  }

  NamedResults results;

 private:
  BackendRig& rig_;
};

// The first pass is watched, which keeps layers from fusing. The others are not, and add to its gradients: the last of
// them runs as a graph.
NamedResults run_passes(BackendRig& rig, const PrecisionCase& c) {
  ModelSpec model = parse_model(c.model);
  if (model.transformer && model.is_language_model()) {
    model.transformer->set("vocabulary", static_cast<double>(c.outputs));
    model.transformer->set("positions", static_cast<double>(c.input.channels));
  }
  BuildOptions options{.norm_group = 4, .extensions = &custom_models::kExtensions};
  if (c.has_lora) {
    const Network base = build_network(model, {c.input, c.outputs});
    for (const Parameter& parameter : base.parameters()) options.stored_types[parameter.name] = Storage::bf16;
    options.is_frozen = [](std::string_view name) { return !name.starts_with(kAdapterPrefix); };
    options.lora = {.rank = 5, .alpha = 2, .dropout = 0.1, .trains_head = !model.is_language_model()};
  }
  const Network network = build_network(model, {c.input, c.outputs}, options);
  const NetworkRig model_rig(rig, network, c.rows, c.outputs);
  Workspace workspace = model_rig.workspace(training_instructions(network));
  ResultRecorder recorder(rig);
  for (std::uint64_t step = 0; step < 5; ++step) {
    model_rig.run(workspace, {0, c.rows}, step, step == 0 ? Write::replace : Write::add,
                  step == 0 ? &recorder : nullptr);
    spin_until_finished(rig->fence());
  }
  const Matrix gradients{model_rig.gradients.data(), 1, network.flat_size()};
  for (const Parameter& parameter : network.parameters()) {
    // A bias before batch norm, or that of the keys, has a gradient of nothing but rounding.
    if (parameter.shape.size() < 2 || parameter.is_frozen()) continue;
    recorder.record("the gradient of " + parameter.name,
                    {gradients.data + parameter.range.begin, 1, parameter.range.size()});
  }
  recorder.record("all gradients", gradients);
  return recorder.results;
}

double distance_over_length(const Floats& actual, const Floats& expected) {
  double distance = 0;
  double length = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    distance += std::pow(actual[at] - expected[at], 2);
    length += std::pow(expected[at], 2);
  }
  return std::sqrt(distance / length);
}

using PrecisionParameters = std::tuple<std::size_t, Precision, bool>;
class CudaPrecision : public testing::TestWithParam<PrecisionParameters> {};

TEST_P(CudaPrecision, EachLayerAgreesWithTheCpu) {
  const auto [index, precision, tunes] = GetParam();
  const PrecisionCase& c = kPrecisionCases[index];
  const auto warn = [](const std::string& line) { ADD_FAILURE() << line; };
  std::unique_ptr<Backend> backend = open_first_gpu({.precision = precision, .tunes = tunes, .warn = warn});
  if (!backend) return;
  BackendRig gpu(std::move(backend));
  BackendRig cpu(make_cpu_backend(1));
  const NamedResults expected = run_passes(cpu, c);
  const NamedResults actual = run_passes(gpu, c);
  const double tolerance = rounding_tolerance(precision);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool is_rough = c.has_kinks && precision != Precision::fp32 && !expected[i].first.starts_with("the output");
    EXPECT_LE(distance_over_length(actual[i].second, expected[i].second), is_rough ? 0.25 : tolerance)
        << expected[i].first;
  }
  if (precision == Precision::bf16_mixed) {
    EXPECT_GT(distance_over_length(actual.back().second, expected.back().second), 1e-4) << "it computed in fp32";
  }
}

std::string precision_case_name(const testing::TestParamInfo<PrecisionParameters>& info) {
  const auto [index, precision, tunes] = info.param;
  std::string name = fmt::format("{}_{}_{}", kPrecisionCases[index].name, name_in(kPrecisionNames, precision),
                                 tunes ? "tuned" : "plain");
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaPrecision,
                         testing::Combine(testing::Range<std::size_t>(0, kPrecisionCases.size()),
                                          testing::Values(Precision::fp32, Precision::tf32, Precision::bf16,
                                                          Precision::bf16_mixed),
                                          testing::Bool()),
                         precision_case_name);

}  // namespace
}  // namespace lockstep
