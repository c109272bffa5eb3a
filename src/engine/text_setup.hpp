#pragma once

#include "checkpoint/transformers_files.hpp"
#include "data/text/documents.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

struct ModelOutline;

/// Where a model's weights are, or their folder.
struct ModelPlace {
  std::string path;  ///< Empty if there are none.
  int rank = 0;      ///< That has them, and reads the files beside them for all.
};

/// A language model's tokenizer, chat template, context and vocabulary.
struct TextSetup {
  TextSource source;
  TextFiles tokenizer_files;
  /// Those that the options bring in, and for which the weights have no trained row. They ascend.
  std::vector<TokenId> new_tokens;
};

/// Resolves the tokenizer and the context by the options, then by the `weights` that `outline` comes from, if any, and
/// then by default. One rank reads the files for all ranks, which call this together.
TextSetup set_up_text(Job& job, const ProblemOptions& options, const ModelOutline& outline, const ModelPlace& weights);

}  // namespace lockstep
