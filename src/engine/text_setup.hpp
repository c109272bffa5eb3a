#pragma once

#include "checkpoint/transformers_files.hpp"
#include "data/text/documents.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

struct ModelOutline;

/// A language model's tokenizer, context and vocabulary.
struct TextSetup {
  TextSource source;
  TextFiles tokenizer_files;
};

/// Settles those by the options, then by the `weights` that `outline` comes from, if any, and then by default.
/// Rank 0 reads the files for all ranks, which call this together.
TextSetup set_up_text(Job& job, const ProblemOptions& options, const ModelOutline& outline, const std::string& weights);

}  // namespace lockstep
