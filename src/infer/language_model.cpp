#include "infer/language_model.hpp"

#include "core/error.hpp"
#include "engine/option_checks.hpp"
#include "engine/saved_weights.hpp"

namespace lockstep {

LanguageModel::LanguageModel(Job& job, const std::string& weights, const std::string& base,
                             const ProblemOptions& problem, const ComputeOptions& compute) {
  check_options(EvalOptions{weights, {.data = "synthetic", .model = problem.model}});
  const SavedWeights saved(job, weights, base);
  const ModelOutline outline = saved.outline(problem);
  if (!outline.text)
    refuse("{} holds no language model, or does not say which; give the model's folder, or --model", weights);
  text_ = outline.text->source;
  if (!text_.tokenizer) refuse("{} has no tokenizer; give --tokenizer", weights);
  engine_.emplace(job, compute_for(job, problem, outline, compute));
  BuildOptions build = options_for_inference(saved.stored_types());
  build.is_packed = build.generates = true;
  const std::string layers = outline.spec->with_outputs(text_.vocabulary).text();
  model_.emplace(
      *engine_,
      ModelDescription{layers, 1, {Loss::ce, text_.vocabulary}, {}, {.text = text_.encoding}, outline.adapter()},
      problem.extensions, build);
  model_->allocate();
  saved.give_to(*model_);
}

}  // namespace lockstep
