#include "lockstep/result.hpp"

#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

Json describe(const Evaluation& eval) {
  Json classes;
  for (const ClassScore& score : eval.classes) {
    classes.push_back({{"name", score.name},
                       {"samples", score.samples},
                       {"precision", or_null(score.precision)},
                       {"recall", or_null(score.recall)}});
  }
  Json fields{{"samples", eval.samples},
              {"loss", eval.loss},
              {"accuracy", or_null(eval.accuracy)},
              {"auc", or_null(eval.auc)},
              {"baseline_accuracy", or_null(eval.baseline_accuracy)},
              {"pr_auc", or_null(eval.pr_auc)},
              {"positive_class", or_null(eval.positive_class)},
              {"rmse", or_null(eval.rmse)},
              {"r2", or_null(eval.r2)},
              {"classes", classes}};
  if (eval.mean_iou) fields["mean_iou"] = *eval.mean_iou;
  if (eval.perplexity) fields["perplexity"] = *eval.perplexity;
  for (const LabelScore& score : eval.labels) {
    fields["labels"].push_back({{"name", score.name},
                                {"accuracy", or_null(score.accuracy)},
                                {"baseline_accuracy", or_null(score.baseline_accuracy)},
                                {"auc", or_null(score.auc)},
                                {"rmse", or_null(score.rmse)},
                                {"r2", or_null(score.r2)}});
  }
  return fields;
}

Json describe(const Failure& failure) {
  Json culprits = Json::array();
  for (const Culprit& culprit : failure.culprits) culprits.push_back({{"rank", culprit.rank}, {"host", culprit.host}});
  return {{"kind", name_of(failure.kind)},
          {"message", failure.message},
          {"step", or_null(failure.step)},
          {"collective", or_null(failure.collective)},
          {"culprits", culprits}};
}

Json describe(const Straggler& straggler) {
  return {{"rank", straggler.rank}, {"host", straggler.host}, {"seconds", straggler.seconds}};
}

Json describe(const PhaseTimes& times) {
  return {{"batch", times.batch},   {"forward", times.forward}, {"backward", times.backward},
          {"reduce", times.reduce}, {"update", times.update},   {"wait", times.wait}};
}

template <class T>
Json describe(const std::optional<T>& part) {
  return part ? describe(*part) : Json();
}

}  // namespace

std::string to_json(const Result& result) {
  Json fields({{"status", result.failure   ? "failed"
                          : result.stopped ? "stopped"
                                           : "ok"},
               {"exit_code", result.exit_code()},
               {"ranks", result.ranks},
               {"steps", result.steps},
               {"samples", result.samples},
               {"train_loss", or_null(result.train_loss)},
               {"eval", describe(result.eval)},
               {"step_ms", or_null(result.step_ms)},
               {"weights_hash", result.weights_hash ? Json(format_hash(*result.weights_hash)) : Json()},
               {"resumed_from_step", or_null(result.resumed_from_step)},
               {"failure", describe(result.failure)},
               {"straggler", describe(result.straggler)},
               {"phase_ms", describe(result.phase_ms)}});
  if (result.tokens) fields["tokens"] = *result.tokens;
  if (result.dropped_samples) {
    fields["dropped_samples"] = *result.dropped_samples;
    fields["dropped_by_rank"] = result.dropped_by_rank;
  }
  if (result.memory)
    fields["memory"] = {{"planned_bytes", result.memory->planned_bytes}, {"peak_bytes", result.memory->peak_bytes}};
  if (result.memory && result.memory->gpu_planned_bytes > 0) {
    fields["memory"]["gpu_planned_bytes"] = result.memory->gpu_planned_bytes;
    fields["memory"]["gpu_peak_bytes"] = result.memory->gpu_peak_bytes;
  }
  for (const ExtraField& field : result.extra_fields) fields[field.name] = Json::parse(field.json);
  return json_line(fields);
}

}  // namespace lockstep
