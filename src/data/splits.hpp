#pragma once

// Which parts of a folder are for training and which for evaluation, by their names.

#include <string>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

struct ImageSplits {
  std::string training;    ///< The folder itself, if it has no splits.
  std::string test;        ///< The first such as `val` that has classes, if any.
  std::string unlabelled;  ///< One that would come before it, and has none.
};

/// Refuses a layout in which splits cannot be told from classes. `is_legacy` is as `lists_by_legacy_rules`.
ImageSplits find_image_splits(const std::string& folder, bool is_legacy);

/// Of files named as on the Hugging Face hub, such as train-00000-of-00001.parquet, those of the source's split. All of
/// them, if none is named for training. It says so if it leaves some out.
std::vector<std::string> parts_to_read(const DataSource& source, const std::vector<std::string>& parts);

/// Whether some of them are named for validation. A part named `test` often has no real labels.
bool has_validation_parts(const std::vector<std::string>& parts);

}  // namespace lockstep
