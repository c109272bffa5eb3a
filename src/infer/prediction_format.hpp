#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Turns a model's outputs into the bytes of a .csv or .npy file. docs/predict.md has both.
class PredictionFormat {
 public:
  /// Refuses an output with another extension, or columns that it cannot hold.
  static void check(const PredictOptions& options);

  PredictionFormat(const PredictOptions& options, const ModelDescription& model, const Dataset& data);

  std::string header(std::uint64_t rows) const;
  void append(RowId row, std::span<const float> outputs, std::string& bytes);

 private:
  void append_shaped(RowId row, std::span<const float> outputs, std::string& bytes);
  void append_blank(RowId row, std::string& bytes) const;
  void find_probabilities(std::span<const float> logits);

  const Task& task_;
  const Dataset& data_;
  bool is_npy_;
  std::vector<std::string> kept_columns_;
  std::vector<std::string> label_names_;  ///< If there are several, and they have names.
  std::vector<std::string> class_names_;
  std::vector<double> probabilities_;  ///< Doubles, since floats near 1 would tie rows that the model tells apart.
};

}  // namespace lockstep
