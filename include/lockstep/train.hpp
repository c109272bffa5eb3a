#pragma once

#include "lockstep/job.hpp"
#include "lockstep/options.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

// All ranks call these together, and get the same result apart from its timings. Pass what they throw to `Job::fail`,
// as `run_job` does.

Result train(Job& job, const TrainOptions& options);
Result evaluate(Job& job, const EvalOptions& options);

/// Rank 0 writes `options.output`.
Result predict(Job& job, const PredictOptions& options);
Result tokenize(Job& job, const TokenizeOptions& options);

/// Rank 0 computes. The result has the prompt and what follows it as the extra field `text`.
Result generate(Job& job, const GenerateOptions& options);
/// Rank 0 computes. The result has the extra field `answers`.
Result chat(Job& job, const ChatOptions& options);
/// Rank 0 writes a folder that stands alone. An adapter is merged into its base.
Result export_model(Job& job, const ExportOptions& options);

}  // namespace lockstep
