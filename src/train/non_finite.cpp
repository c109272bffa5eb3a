#include "train/non_finite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string place_in_row(std::size_t index, Shape image) {
  if (!image.is_image()) return fmt::format("feature {}", index);
  const std::size_t pixel = index / image.channels;
  return fmt::format("channel {}, y {}, x {}", index % image.channels, pixel / image.width, pixel % image.width);
}

constexpr std::string_view kDivergenceAdvice =
    "Lower --lr, set --clip-norm, or scale the features with --normalize standard.";

struct Finding {
  std::size_t order = std::numeric_limits<std::size_t>::max();  ///< Lower is earlier in the step, on every rank.
  std::string place;
  std::string_view advice = kDivergenceAdvice;
};

std::optional<std::size_t> first_non_finite(std::span<const float> values) {
  const auto found = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  return found == values.end() ? std::nullopt : std::optional<std::size_t>(found - values.begin());
}

/// Looks at everything that a pass computes, in the order in which it does.
class Inspector final : public PassObserver {
 public:
  Inspector(const Model& model, const Samples& samples) : model_(model), samples_(samples) {}

  void before_forward(std::span<const RowId> rows) override {
    checks_ = 0;
    inspect_inputs(rows);
  }

  void after_forward(const Node& node, const Tensors& tensors) override {
    for (auto view = tensors.parameters.begin(); const ParameterId id : node.parameters) {
      const ConstMatrix weight = view++->weight;
      if (!model_.network().parameters()[id].is_frozen()) inspect(weight.values(), "the weights of " + node.name);
    }
    inspect_tensor(tensors.output, node.traits.is_loss ? "the loss" : "the output of " + node.name);
  }

  void after_backward(const Node& node, const Tensors& tensors) override {
    const std::string place = "the gradient of " + node.name;
    for (const ParameterView& view : tensors.parameters) {
      inspect_tensor(view.gradient, place);
      if (view.sparse_gradient != nullptr) inspect(view.sparse_gradient->values(), place);
    }
    for (const Tensor& gradient : tensors.input_gradients) inspect_tensor(gradient, place);
  }

  const Finding& finding() const { return finding_; }

 private:
  void inspect_inputs(std::span<const RowId> rows) {
    // Ids are always finite, and the reader of sparse rows has refused what is not.
    if (model_.network().inputs().front().type != InputType::floats) return;
    const Schema& schema = samples_.data().schema();
    std::vector<float> inputs(rows.size() * schema.features);
    samples_.gather_features(rows, inputs);
    if (const std::optional<std::size_t> at = first_non_finite(inputs)) {
      finding_ = {
          0,
          fmt::format("the input of layer 0: row {}, {} of {} (counting from 0) is {}",
                      samples_.data().row_in_source(rows[*at / schema.features]),
                      place_in_row(*at % schema.features, schema.encoding.image.shape), schema.name, inputs[*at]),
          "Mend or remove that row."};
    }
  }

  void inspect(std::span<const float> values, const std::string& place) {
    if (++checks_ > finding_.order) return;
    model_.engine().read(values, [&](std::span<const float> piece) {
      if (first_non_finite(piece)) finding_ = {checks_, place};
    });
  }

  void inspect_tensor(ConstMatrix tensor, const std::string& place) {
    if (tensor.data == nullptr) return inspect({}, place);
    if (tensor.storage == Storage::fp32) return inspect(tensor.values(), place);
    Backend& backend = model_.engine().backend();
    const Buffer widened = backend.allocate(tensor.size() * sizeof(float));
    backend.run(op::Add{tensor, {}, Fused::nothing, {widened.floats().data(), tensor.rows, tensor.columns}});
    inspect(widened.floats(), place);
  }

  const Model& model_;
  const Samples& samples_;
  std::size_t checks_ = 0;
  Finding finding_;
};

}  // namespace

NonFinite trace_non_finite(const Model& model, BatchPass& pass, std::uint64_t step) {
  Job& job = model.engine().job();
  model.exchange().rewind_to(step);
  job.barrier("tracing a non-finite value");
  Inspector inspector(model, pass.samples());
  pass.replay(step, inspector);
  const Finding& own = inspector.finding();

  const std::vector<std::size_t> orders = all_gather_value(job, own.order, "tracing a non-finite value");
  const std::size_t earliest = std::ranges::min(orders);
  std::vector<int> culprits;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (orders[rank] == earliest) culprits.push_back(rank);
  }
  const std::string place = own.place.empty() ? "the sum of the ranks' gradients or losses" : own.place;
  const std::string_view advice =
      model.network().has_input(kFeaturesInput) ? own.advice : "Lower --lr, or set --clip-norm.";
  const std::string message =
      fmt::format("NaN or infinity began in step {} on {}, in {}. That step changed no weight. {}", step + 1,
                  format_ranks(culprits), place, advice);
  return {
      {FailureKind::non_finite, job.broadcast_text(message, culprits.front(), "tracing a non-finite value"), culprits},
      earliest == 0};
}

}  // namespace lockstep
