#include "infer/evaluator.hpp"

#include <cmath>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "infer/scores.hpp"

namespace lockstep {

std::optional<Evaluation> Evaluator::run(Interruption* interruption) {
  Job& job = model_.engine().job();
  const Dataset& data = samples_.data();
  model_.engine().computing(fmt::format("evaluating on {}", data.schema().name));
  model_.await_weights();
  const std::unique_ptr<Scores> scores = make_scores(model_);
  double own_loss = 0;
  const auto add = [&](RowId row, std::span<const float> outputs, double loss) {
    if (!std::isfinite(loss)) {
      throw_error(FailureKind::non_finite, "the loss on row {} of {} (counting from 0) is {}; check that row's values",
                  data.row_in_source(row), data.schema().name, loss);
    }
    own_loss += loss;
    scores->add(outputs, samples_.targets_of(row));
  };
  const Range rows = samples_.own_rows(job.rank(), job.size());
  if (interruption == nullptr) {
    inference_.run(rows, add);
  } else {
    const bool is_whole = interruption->attempt([&] { inference_.run(rows, add, &interruption->cancellation()); });
    if (!ranks_where(job, !is_whole, "summing the evaluation").empty()) return {};
  }

  Evaluation evaluation{.samples = samples_.total_rows()};
  for (const double loss : all_gather_value(job, own_loss, "summing the evaluation")) evaluation.loss += loss;
  evaluation.loss /= static_cast<double>(evaluation.samples * model_.network().losses_per_sample());
  scores->conclude(job, evaluation);
  return evaluation;
}

}  // namespace lockstep
