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
  const std::unique_ptr<Scores> scores = make_scores(model_, samples_);
  struct {
    double loss = 0;
    double weight = 0;
  } own;
  const auto add = [&](RowId row, std::span<const float> outputs, double loss) {
    if (!std::isfinite(loss)) {
      throw_error(FailureKind::non_finite, "the loss on row {} of {} (counting from 0) is {}; check that row's values",
                  data.row_in_source(row), data.schema().name, loss);
    }
    own.loss += loss;
    own.weight += static_cast<double>(samples_.losses_of(row) - samples_.ignored_losses({&row, 1}));
    scores->add(row, outputs);
  };
  const Range rows = samples_.own_rows(job.rank(), job.size());
  if (interruption == nullptr) {
    inference_.run(rows, add);
    model_.serve();
  } else {
    const bool is_whole = interruption->attempt([&] { inference_.run(rows, add, &interruption->cancellation()); });
    model_.serve();
    if (!ranks_where(job, !is_whole, "summing the evaluation").empty()) return {};
  }

  Evaluation evaluation{.samples = samples_.total_rows()};
  double weight = 0;
  for (const auto& theirs : all_gather_value(job, own, "summing the evaluation")) {
    evaluation.loss += theirs.loss;
    weight += theirs.weight;
  }
  evaluation.loss /= weight;
  scores->conclude(job, evaluation);
  return evaluation;
}

}  // namespace lockstep
