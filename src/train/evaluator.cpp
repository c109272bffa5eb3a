#include "train/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "report/auc.hpp"

namespace lockstep {
namespace {

// Enough rows for fast products, but few enough that a very wide model's activations stay small.
std::size_t rows_at_a_time(const Network& network) {
  constexpr std::size_t kMostRows = 256;
  constexpr std::size_t kMostFloats = std::size_t{8} << 20;
  std::size_t floats_a_row = network.is_sparse() ? 0 : network.features();
  for (const Stage& stage : network.stages()) floats_a_row += stage.width;
  return std::clamp<std::size_t>(kMostFloats / floats_a_row, 1, kMostRows);
}

bool has_two_classes(const Task& task) {
  return (task.loss == Loss::bce && task.outputs == 1) || (task.loss == Loss::ce && task.outputs == 2);
}

// 0 or 1 under ce. Under bce each output is a question of its own, and this is the share that is answered rightly.
double correctness(Loss loss, std::span<const float> outputs, std::span<const float> targets) {
  if (loss == Loss::ce) return std::ranges::max_element(outputs) - outputs.begin() == std::lround(targets[0]) ? 1 : 0;
  double right = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) right += (outputs[i] > 0) == (targets[i] > 0.5F) ? 1 : 0;
  return right / static_cast<double>(outputs.size());
}

}  // namespace

Evaluator::Evaluator(const Model& model, const Samples& samples)
    : model_(model),
      samples_(samples),
      own_rows_(samples.own_rows(model.engine().job().rank(), model.engine().job().size())),
      rows_at_a_time_(rows_at_a_time(model.network())),
      feeder_(samples, model.engine().backend(), rows_at_a_time_, model.engine().memory()),
      workspace_(model.network(), model.engine().backend(), rows_at_a_time_, Workspace::Use::evaluation,
                 model.engine().memory()) {}

Evaluation Evaluator::run() {
  model_.engine().computing(fmt::format("evaluating on {}", samples_.data().schema().name));
  model_.exchange().await_weights();
  Tally own;
  ScoresByClass scores;
  std::vector<RowId> rows;
  for (std::size_t first = own_rows_.begin; first < own_rows_.end; first += rows.size()) {
    rows.resize(std::min(rows_at_a_time_, own_rows_.end - first));
    std::iota(rows.begin(), rows.end(), first);
    score(rows, own, scores);
  }

  Tally total;
  for (const Tally& tally : all_gather_value(model_.engine().job(), own, "summing the evaluation")) {
    total = {total.loss + tally.loss, total.correct + tally.correct};
  }
  const Task& task = model_.description().task;
  const auto count = static_cast<double>(samples_.total_rows());
  Evaluation evaluation{samples_.total_rows(), total.loss / count};
  if (task.loss != Loss::mse) evaluation.accuracy = total.correct / count;
  if (has_two_classes(task)) evaluation.auc = gather_auc(scores);
  return evaluation;
}

void Evaluator::score(std::span<const RowId> rows, Tally& tally, ScoresByClass& scores) {
  const Engine& engine = model_.engine();
  const Task& task = model_.description().task;
  const LoadedRows loaded = feeder_.load(rows);
  PassListener nobody;
  workspace_.forward({engine.backend(), model_.exchange().weights().data()}, loaded.inputs, task.loss, loaded.targets,
                     nobody);
  const std::vector<float> losses = engine.read(workspace_.row_losses());
  const std::vector<float> all_outputs = engine.read(workspace_.outputs().values());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!std::isfinite(losses[i])) {
      throw_error(FailureKind::non_finite, "the loss on row {} of {} (counting from 0) is {}; check that row's values",
                  rows[i], samples_.data().schema().name, losses[i]);
    }
    const std::span<const float> outputs(&all_outputs[i * task.outputs], task.outputs);
    const std::span<const float> targets = samples_.targets_of(rows[i]);
    tally.loss += losses[i];
    if (task.loss != Loss::mse) tally.correct += correctness(task.loss, outputs, targets);
    if (!has_two_classes(task)) continue;
    scores[targets[0] > 0.5F ? 1 : 0].push_back(task.loss == Loss::ce ? outputs[1] - outputs[0] : outputs[0]);
  }
}

std::optional<double> Evaluator::gather_auc(const ScoresByClass& scores) const {
  Job& job = model_.engine().job();
  const auto gather = [&](const std::vector<float>& own) {
    std::string all;
    for (const std::string& text : job.gather_text(as_text<float>(own), "gathering the scores")) all += text;
    return from_text<float>(all);
  };
  std::vector<float> negatives = gather(scores[0]);
  return broadcast_value(job, roc_auc(std::move(negatives), gather(scores[1])), 0, "sending the AUC");
}

}  // namespace lockstep
