#pragma once

#include <optional>
#include <string>

#include "engine/model.hpp"
#include "engine/problem.hpp"

namespace lockstep {

/// A saved language model, built to generate. All ranks make theirs together.
class LanguageModel {
 public:
  /// `problem` must outlive it.
  LanguageModel(Job& job, const std::string& weights, const std::string& base, const ProblemOptions& problem,
                const ComputeOptions& compute);

  const Model& model() const { return *model_; }
  const TextSource& text() const { return text_; }
  /// The most tokens that it sees at once.
  std::size_t positions() const { return text_.conversation_context; }

 private:
  TextSource text_;
  std::optional<Engine> engine_;
  std::optional<Model> model_;
};

}  // namespace lockstep
