#include "engine/agreement.hpp"
#include "engine/option_checks.hpp"
#include "infer/applied_model.hpp"
#include "infer/evaluator.hpp"
#include "lockstep/train.hpp"
#include "report/evaluation_text.hpp"

namespace lockstep {

Result evaluate(Job& job, const EvalOptions& options) {
  check_options(options);
  agree_on(job, options);
  const AppliedModel applied(job, options, Samples::Labels::used);

  Result result{.ranks = job.size(), .weights_hash = applied.model().verify_weights()};
  result.eval = Evaluator(applied.model(), applied.samples()).run().value();
  if (applied.model().description().is_language_model()) result.tokens = applied.samples().total_tokens();
  job.note("evaluation: " + describe(*result.eval));
  note_breakdown(job, *result.eval);
  return result;
}

}  // namespace lockstep
