#include "report/evaluation_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace lockstep {

std::string describe(const Evaluation& evaluation) {
  std::string text = fmt::format("loss {:.4g}", evaluation.loss);
  if (evaluation.perplexity) text += fmt::format(", perplexity {:.4g}", *evaluation.perplexity);
  if (evaluation.accuracy) text += fmt::format(", accuracy {:.4f}", *evaluation.accuracy);
  if (evaluation.baseline_accuracy) text += fmt::format(" (baseline {:.4f})", *evaluation.baseline_accuracy);
  if (evaluation.mean_iou) text += fmt::format(", mean IoU {:.4f}", *evaluation.mean_iou);
  if (evaluation.auc) text += fmt::format(", AUC {:.4f}", *evaluation.auc);
  if (evaluation.pr_auc) text += fmt::format(", PR AUC {:.4f}", *evaluation.pr_auc);
  if (evaluation.rmse) text += fmt::format(", RMSE {:.4g}", *evaluation.rmse);
  if (evaluation.r2) text += fmt::format(", R2 {:.4f}", *evaluation.r2);
  return fmt::format("{} on {}", text, format_count(evaluation.samples, "sample"));
}

void note_breakdown(const Job& job, const Evaluation& evaluation) {
  constexpr std::size_t kMaxLines = 20;
  const auto share = [](std::optional<double> value) { return value ? fmt::format("{:.4f}", *value) : "     -"; };
  for (std::size_t i = 0; i < std::min(evaluation.classes.size(), kMaxLines); ++i) {
    const ClassScore& score = evaluation.classes[i];
    job.note(fmt::format("  precision {}  recall {}  class {}{}, {}", share(score.precision), share(score.recall),
                         score.name, score.name == evaluation.positive_class ? " (positive)" : "",
                         format_count(score.samples, "sample")));
  }
  if (evaluation.classes.size() > kMaxLines)
    job.note(fmt::format("  --json has all {} classes", format_count(evaluation.classes.size())));
  for (std::size_t i = 0; i < std::min(evaluation.labels.size(), kMaxLines); ++i) {
    const LabelScore& score = evaluation.labels[i];
    job.note(score.rmse
                 ? fmt::format("  RMSE {:.4g}  R2 {}  label {}", *score.rmse, share(score.r2), score.name)
                 : fmt::format("  accuracy {}  AUC {}  label {}", share(score.accuracy), share(score.auc), score.name));
  }
  if (evaluation.labels.size() > kMaxLines)
    job.note(fmt::format("  --json has all {} labels", format_count(evaluation.labels.size())));
}

}  // namespace lockstep
