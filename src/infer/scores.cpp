#include "infer/scores.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cluster/gather.hpp"
#include "data/classes.hpp"
#include "infer/inference.hpp"
#include "report/auc.hpp"

namespace lockstep {
namespace {

// Merged in the order of the ranks, so that all get the same bits.
template <class Tally>
std::vector<Tally> merge_ranks(Job& job, const std::vector<Tally>& own) {
  std::vector<Tally> total(own.size());
  for (const std::string& text : job.all_gather_text(as_text<Tally>(own), "summing the metrics")) {
    const std::vector<Tally> theirs = from_text<Tally>(text);
    for (std::size_t i = 0; i < total.size(); ++i) total[i].merge(theirs[i]);
  }
  return total;
}

std::optional<double> ratio(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? std::nullopt : std::optional(static_cast<double>(part) / static_cast<double>(whole));
}

/// All ranks' logits on rank 0, and none on the others.
std::vector<float> gather_logits(Job& job, const std::vector<float>& own) {
  std::string all;
  for (const std::string& text : job.gather_text(as_text<float>(own), "gathering the scores")) all += text;
  return from_text<float>(all);
}

struct Counts {
  std::uint64_t actual = 0;
  std::uint64_t predicted = 0;
  std::uint64_t right = 0;

  void merge(const Counts& other) { *this = {actual + other.actual, predicted + other.predicted, right + other.right}; }
};

/// Over the classes that occur or are predicted.
double mean_iou(std::span<const Counts> classes) {
  double sum = 0;
  double count = 0;
  for (const Counts& counts : classes) {
    const std::optional<double> iou = ratio(counts.right, counts.actual + counts.predicted - counts.right);
    sum += iou.value_or(0);
    count += iou ? 1 : 0;
  }
  return sum / count;
}

/// Scores a row as a whole, or else each of its pixels or tokens.
class LabelScores : public Scores {
 public:
  using Scores::Scores;

  void add(RowId row, std::span<const float> reading) final {
    const std::span<const float> targets = samples_.targets_of(row);
    const std::size_t positions = samples_.max_losses();
    const std::size_t target_count = targets.size() / positions;
    const std::size_t reading_count = reading.size() / positions;
    for (std::size_t at = 0; at < positions; ++at)
      add_position(targets.subspan(at * target_count, target_count),
                   reading.subspan(at * reading_count, reading_count));
  }

 private:
  virtual void add_position(std::span<const float> targets, std::span<const float> outputs) = 0;
};

/// For a task in which each position has one class.
class ClassScores final : public LabelScores {
 public:
  ClassScores(const ModelDescription& model, const Samples& samples)
      : LabelScores(samples),
        names_(class_names(model.task, model.encoding)),
        positive_(model.task.positive_class),
        counts_(names_.size()) {}

  void add_position(std::span<const float> targets, std::span<const float> outputs) override {
    if (is_ignored(targets[0])) return;
    const std::size_t actual = class_of(targets[0]);
    const std::size_t predicted = names_.size() > 2 ? static_cast<std::size_t>(outputs[0]) : predicted_class(outputs);
    ++counts_[actual].actual;
    ++counts_[predicted].predicted;
    if (predicted == actual) ++counts_[actual].right;
    if (!has_auc()) return;
    const float logit = outputs.size() == 2 ? outputs[1] - outputs[0] : outputs[0];
    logits_[actual].push_back(positive_ == 1 ? logit : -logit);
  }

  void conclude(Job& job, Evaluation& evaluation) override {
    std::uint64_t right = 0;
    std::uint64_t commonest = 0;
    std::uint64_t labels = 0;
    const std::vector<Counts> totals = merge_ranks(job, counts_);
    for (std::size_t index = 0; const Counts& counts : totals) {
      labels += counts.actual;
      evaluation.classes.push_back(
          {names_[index++], counts.actual, ratio(counts.right, counts.predicted), ratio(counts.right, counts.actual)});
      right += counts.right;
      commonest = std::max(commonest, counts.actual);
    }
    evaluation.accuracy = ratio(right, labels);
    evaluation.baseline_accuracy = ratio(commonest, labels);
    if (samples_.max_losses() > 1) evaluation.mean_iou = mean_iou(totals);
    if (!has_auc()) return;
    const std::vector<float> negatives = gather_logits(job, logits_[1 - positive_]);
    const std::vector<float> positives = gather_logits(job, logits_[positive_]);
    evaluation.positive_class = names_[positive_];
    evaluation.auc = broadcast_value(job, roc_auc(negatives, positives), 0, "sending the AUC");
    evaluation.pr_auc = broadcast_value(job, average_precision(negatives, positives), 0, "sending the AUC");
  }

 private:
  // It needs all the logits on one rank, and those of all pixels would be too many.
  bool has_auc() const { return names_.size() == 2 && samples_.max_losses() == 1; }

  std::vector<std::string> names_;
  std::size_t positive_;
  std::vector<Counts> counts_;
  std::array<std::vector<float>, 2> logits_;  ///< For the positive class, by the actual one.
};

/// Each output is a yes or a no of its own.
class MultiLabelScores final : public LabelScores {
 public:
  MultiLabelScores(const ModelDescription& model, const Samples& samples)
      : LabelScores(samples),
        names_(model.encoding.several_labels),
        counts_(model.task.outputs),
        logits_(names_.size()) {}

  void add_position(std::span<const float> targets, std::span<const float> outputs) override {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      counts_[i].actual += class_of(targets[i]);
      if (predicted_class(outputs.subspan(i, 1)) == class_of(targets[i])) ++counts_[i].right;
      if (!names_.empty()) logits_[i][class_of(targets[i])].push_back(outputs[i]);
    }
  }

  void conclude(Job& job, Evaluation& evaluation) override {
    const std::uint64_t answers = evaluation.samples * samples_.max_losses();  // For each output.
    std::uint64_t right = 0;
    std::uint64_t commonest = 0;
    for (std::size_t i = 0; const Counts& counts : merge_ranks(job, counts_)) {
      const std::uint64_t in_commoner = std::max(counts.actual, answers - counts.actual);
      right += counts.right;
      commonest += in_commoner;
      if (names_.empty()) continue;
      std::vector<float> negatives = gather_logits(job, logits_[i][0]);
      const std::optional<double> auc = roc_auc(std::move(negatives), gather_logits(job, logits_[i][1]));
      evaluation.labels.push_back({names_[i++], ratio(counts.right, answers), ratio(in_commoner, answers),
                                   broadcast_value(job, auc, 0, "sending the AUC")});
    }
    evaluation.accuracy = ratio(right, answers * counts_.size());
    evaluation.baseline_accuracy = ratio(commonest, answers * counts_.size());
  }

 private:
  std::vector<std::string> names_;  ///< Of a table's labels, which get metrics of their own.
  std::vector<Counts> counts_;
  std::vector<std::array<std::vector<float>, 2>> logits_;  ///< For each name, by the actual answer.
};

// Chan's formula keeps its digits when the targets' mean is far larger than their spread.
struct Spread {
  double rows = 0;
  double mean = 0;
  double squared_distances = 0;
  double squared_errors = 0;

  void merge(const Spread& other) {
    if (other.rows == 0) return;
    const double weight = other.rows / (rows + other.rows);
    const double distance = other.mean - mean;
    squared_distances += other.squared_distances + distance * distance * rows * weight;
    squared_errors += other.squared_errors;
    mean += distance * weight;
    rows += other.rows;
  }
};

/// Each output is a value, and the metrics are means over the outputs.
class RegressionScores final : public LabelScores {
 public:
  RegressionScores(const ModelDescription& model, const Samples& samples)
      : LabelScores(samples), names_(model.encoding.several_labels), spreads_(model.task.outputs) {}

  void add_position(std::span<const float> targets, std::span<const float> outputs) override {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const double error = static_cast<double>(outputs[i]) - targets[i];
      spreads_[i].merge({1, targets[i], 0, error * error});
    }
  }

  void conclude(Job& job, Evaluation& evaluation) override {
    double rmse = 0;
    double r2 = 0;
    bool all_vary = true;
    for (const Spread& spread : merge_ranks(job, spreads_)) {
      LabelScore score{.rmse = std::sqrt(spread.squared_errors / spread.rows)};
      if (spread.squared_distances > 0) score.r2 = 1 - spread.squared_errors / spread.squared_distances;
      rmse += score.rmse.value_or(0);
      r2 += score.r2.value_or(0);
      all_vary = all_vary && score.r2;
      if (names_.empty()) continue;
      score.name = names_[evaluation.labels.size()];
      evaluation.labels.push_back(score);
    }
    evaluation.rmse = rmse / static_cast<double>(spreads_.size());
    if (all_vary) evaluation.r2 = r2 / static_cast<double>(spreads_.size());
  }

 private:
  std::vector<std::string> names_;  ///< Of a table's labels, which get metrics of their own.
  std::vector<Spread> spreads_;
};

/// For a language model. Only conversations have their predicted tokens read.
class TokenScores final : public Scores {
 public:
  using Scores::Scores;

  void add(RowId row, std::span<const float> predicted) override {
    if (predicted.empty()) return;
    for (auto next = predicted.begin(); const FlaggedToken token : samples_.data().conversation(row).tokens()) {
      if (token.is_trained && *next++ == static_cast<float>(token.id)) ++counts_.right;
    }
    counts_.actual += predicted.size();
  }

  void conclude(Job& job, Evaluation& evaluation) override {
    const Counts total = merge_ranks(job, std::vector{counts_}).front();
    evaluation.accuracy = ratio(total.right, total.actual);
    evaluation.perplexity = std::exp(evaluation.loss);
  }

 private:
  Counts counts_;
};

}  // namespace

// With two classes, the AUC needs the logits.
Reading reading_for_scores(const Model& model) {
  if (!model.network().output()) return model.network().is_packed() ? Reading::predicted_tokens : Reading::nothing;
  return model.description().task.class_count() > 2 ? Reading::predicted_class : Reading::outputs;
}

std::unique_ptr<Scores> make_scores(const Model& model, const Samples& samples) {
  const ModelDescription& description = model.description();
  if (!model.network().output()) return std::make_unique<TokenScores>(samples);
  if (description.task.class_count() > 0) return std::make_unique<ClassScores>(description, samples);
  if (description.task.loss == Loss::bce) return std::make_unique<MultiLabelScores>(description, samples);
  return std::make_unique<RegressionScores>(description, samples);
}

}  // namespace lockstep
