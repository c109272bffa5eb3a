#include "train/non_finite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "core/sparse_gradient.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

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
class Inspector final : public PassListener {
 public:
  Inspector(const Model& model, const BatchPass& pass) : model_(model), pass_(pass) {}

  void after_backward(const Stage& stage, ConstMatrix input_gradient) override {
    if (&stage == &model_.network().stages().back()) inspect_forward();
    inspect(slice(model_.exchange().gradients(), stage.parameters), "the gradient of " + stage.name);
    const SparseGradient* const sparse = model_.exchange().sparse_gradient();
    const bool is_sparse = sparse != nullptr && &stage == &model_.network().stages().front();
    inspect(is_sparse ? sparse->values() : input_gradient.values(), "the gradient of " + stage.name);
  }

  const Finding& finding() const { return finding_; }

 private:
  void inspect_forward() {
    checks_ = 0;
    inspect_inputs();
    for (std::size_t i = 0; const Stage& stage : model_.network().stages()) {
      inspect(slice(model_.exchange().weights(), stage.parameters), "the weights of " + stage.name);
      inspect(pass_.workspace().output_of(i++).values(), "the output of " + stage.name);
    }
    inspect(pass_.workspace().row_losses(), "the loss");
  }

  void inspect_inputs() {
    if (pass_.samples().is_sparse()) return;  // Their reader has refused what is not finite.
    const Schema& schema = pass_.samples().data().schema();
    std::vector<float> inputs(pass_.rows().size() * schema.features);
    pass_.samples().gather_inputs(pass_.rows(), inputs);
    if (const std::optional<std::size_t> at = first_non_finite(inputs)) {
      finding_ = {0,
                  fmt::format("the input of layer 0: row {}, feature {} of {} (counting from 0) is {}",
                              pass_.samples().data().row_in_source(pass_.rows()[*at / schema.features]),
                              *at % schema.features, schema.name, inputs[*at]),
                  "Mend or remove that row."};
    }
  }

  void inspect(std::span<const float> values, const std::string& place) {
    if (++checks_ > finding_.order) return;
    model_.engine().read(values, [&](std::span<const float> piece) {
      if (first_non_finite(piece)) finding_ = {checks_, place};
    });
  }

  const Model& model_;
  const BatchPass& pass_;
  std::size_t checks_ = 0;
  Finding finding_;
};

}  // namespace

void fail_non_finite(const Model& model, BatchPass& pass, std::uint64_t step) {
  Job& job = model.engine().job();
  model.exchange().await_weights();
  job.barrier("tracing a non-finite value");
  Inspector inspector(model, pass);
  pass.replay(step, inspector);
  const Finding& own = inspector.finding();

  const std::vector<std::size_t> orders = all_gather_value(job, own.order, "tracing a non-finite value");
  const std::size_t earliest = std::ranges::min(orders);
  std::vector<int> culprits;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (orders[rank] == earliest) culprits.push_back(rank);
  }
  const std::string place = own.place.empty() ? "the sum of the ranks' gradients or losses" : own.place;
  const std::string message =
      fmt::format("NaN or infinity began in step {} on {}, in {}. That step changed no weight. {}", step + 1,
                  format_ranks(culprits), place, own.advice);
  throw JointError(FailureKind::non_finite, job.broadcast_text(message, culprits.front(), "tracing a non-finite value"),
                   culprits);
}

}  // namespace lockstep
