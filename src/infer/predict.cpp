#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"
#include "engine/agreement.hpp"
#include "engine/option_checks.hpp"
#include "infer/applied_model.hpp"
#include "infer/inference.hpp"
#include "infer/output_file.hpp"
#include "infer/predict_answers.hpp"
#include "infer/prediction_format.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

/// Works in rounds, each of which rank 0 collects and writes, so that memory does not grow with the rows.
class PredictionWriter {
 public:
  PredictionWriter(const Model& model, const Samples& samples, const PredictOptions& options)
      : model_(model),
        job_(model.engine().job()),
        data_(samples.data()),
        format_(options, model.description(), data_),
        inference_(model, samples) {
    if (job_.rank() != 0) return;
    file_.emplace(options.output);
    file_->write(format_.header(samples.total_rows()));
  }

  // Ranks share each round, or with shards, take their rounds in turn.
  void write_all() {
    constexpr std::size_t kValuesInRound = std::size_t{1} << 17;
    const bool sharded = data_.schema().group->is_sharded();
    const std::size_t rows_in_round =
        std::max<std::size_t>(kValuesInRound / model_.description().task.shape().size(), job_.size());
    for (int shard = 0; const std::uint64_t rows : rows_by_shard(data_)) {
      for (std::size_t first = 0; first < rows; first += rows_in_round) {
        const Range round{first, std::min(first + rows_in_round, rows)};
        const Range in_turn = shard == job_.rank() ? round : Range();
        write_round(sharded ? in_turn : part_of(round, job_.rank(), job_.size()));
      }
      ++shard;
    }
    job_.phase("saving the predictions");
    if (file_) file_->commit();
    job_.barrier("saving the predictions");
  }

 private:
  void write_round(Range own_rows) {
    model_.engine().computing("predicting for " + data_.schema().name);
    std::string bytes;
    std::string fault;
    inference_.run(own_rows, [&](RowId row, std::span<const float> outputs, double) {
      if (std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); })) {
        format_.append(row, outputs, bytes);
      } else if (fault.empty()) {
        fault = fmt::format("row {} of {} (counting from 0) gives NaN or infinity; check its values", row,
                            data_.schema().name);
      }
    });
    // Rank 0 is the one to fail, so that it takes its unfinished file away.
    for (const std::string& theirs : job_.gather_text(fault, "checking the predictions")) {
      if (!theirs.empty()) throw_error(FailureKind::non_finite, "{}", theirs);
    }
    for (const std::string& theirs : job_.gather_text(bytes, "gathering the predictions")) {
      if (file_) file_->write(std::as_bytes(std::span(theirs)), job_);
    }
    job_.barrier("writing the predictions");  // So that no rank's rounds pile up at rank 0.
  }

  const Model& model_;
  Job& job_;
  const Dataset& data_;
  PredictionFormat format_;
  Inference inference_;
  std::optional<AtomicFile> file_;  ///< On rank 0.
};

}  // namespace

Result predict(Job& job, const PredictOptions& options) {
  const EvalOptions shared{options.weights, options.problem, options.compute, options.base};
  check_options(shared);
  const bool wants_answers = lower_case(options.output).ends_with(".jsonl");
  if (!wants_answers) PredictionFormat::check(options);
  if (!wants_answers && options.sampling != PredictOptions().sampling)
    refuse("to generate answers, give an --output that ends in .jsonl; otherwise leave the options for generation out");
  agree_on(job, options);
  prepare_output(job, options.output, {options.weights, options.problem.data, options.problem.labels});
  if (wants_answers) return predict_answers(job, options);
  const AppliedModel applied(job, shared, Samples::Labels::unused, options.keep_columns);
  Result result{
      .ranks = job.size(), .samples = applied.samples().total_rows(), .weights_hash = applied.model().verify_weights()};
  PredictionWriter(applied.model(), applied.samples(), options).write_all();
  job.note(fmt::format("saved {} in {}", format_count(result.samples, "prediction"), options.output));
  return result;
}

}  // namespace lockstep
