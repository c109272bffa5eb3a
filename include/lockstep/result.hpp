#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/error.hpp"

namespace lockstep {

struct ClassScore {
  std::string name;
  std::uint64_t samples = 0;
  std::optional<double> precision;  ///< If the class was ever predicted.
  std::optional<double> recall;     ///< If it occurs.
};

/// One of a table's several labels.
struct LabelScore {
  std::string name;
  std::optional<double> accuracy;  ///< This, its baseline and the AUC are for a yes-or-no label.
  std::optional<double> baseline_accuracy;
  std::optional<double> auc;
  std::optional<double> rmse;  ///< For a value, like `r2`.
  std::optional<double> r2;
};

struct Evaluation {
  std::uint64_t samples = 0;
  double loss = 0;
  std::optional<double> accuracy;           ///< For classes, and for the trained tokens of conversations.
  std::optional<double> auc;                ///< The area under the ROC curve, for two classes that both occur.
  std::optional<double> baseline_accuracy;  ///< Of always answering with the commonest class.
  std::optional<double> pr_auc;             ///< The average precision of `positive_class`, wherever there is an `auc`.
  std::optional<std::string> positive_class;
  std::vector<ClassScore> classes;
  std::optional<double> rmse;  ///< For values, like `r2`.
  std::optional<double> r2;
  std::optional<double> perplexity;  ///< For text.
  std::vector<LabelScore> labels;
  std::optional<double> mean_iou = {};  ///< Intersection over union, for a class in each pixel or token.
};

struct Culprit {
  int rank = 0;
  std::string host;
};

struct Failure {
  FailureKind kind = FailureKind::internal;
  std::string message;
  std::optional<std::uint64_t> step;  ///< The step under way, counted from 1.
  std::optional<std::string> collective;
  std::vector<Culprit> culprits;
};

/// The mean milliseconds of a step. Time spent waiting for other ranks is in `wait` alone.
struct PhaseTimes {
  double batch = 0;
  double forward = 0;
  double backward = 0;
  double reduce = 0;
  double update = 0;
  double wait = 0;
};

/// The resident memory of the rank with the most, in bytes.
struct MemoryUse {
  std::uint64_t planned_bytes = 0;
  std::uint64_t peak_bytes = 0;
  std::uint64_t gpu_planned_bytes = 0;  ///< These two are of its GPU's memory, without the libraries' own; or 0.
  std::uint64_t gpu_peak_bytes = 0;
};

struct Straggler {
  int rank = 0;
  std::string host;
  double seconds = 0;  ///< For which it kept the others waiting.
};

/// A field that one command adds to its result.
struct ExtraField {
  std::string name;
  std::string json;  ///< The value, as JSON text.
};

inline constexpr int kStoppedExitCode = 75;

/// How a job ended. docs/options.md describes each field.
struct Result {
  int ranks = 1;
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::optional<double> train_loss;
  std::optional<Evaluation> eval;
  std::optional<double> step_ms;
  std::optional<std::uint64_t> weights_hash;
  std::optional<std::uint64_t> resumed_from_step;
  std::optional<Failure> failure;
  bool stopped = false;  ///< On request, before the end.
  std::optional<Straggler> straggler;
  std::optional<PhaseTimes> phase_ms;
  std::vector<ExtraField> extra_fields;
  std::optional<std::uint64_t> tokens;  ///< For text.

  /// With backup ranks: over the whole run, and by each rank of this launch.
  std::optional<std::uint64_t> dropped_samples;
  std::vector<std::uint64_t> dropped_by_rank;
  std::optional<MemoryUse> memory;  ///< Of training.

  int exit_code() const { return failure ? exit_code_of(failure->kind) : stopped ? kStoppedExitCode : 0; }
};

/// One line, without its newline.
std::string to_json(const Result& result);

}  // namespace lockstep
