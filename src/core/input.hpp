#pragma once

#include <string_view>

#include "core/shape.hpp"

namespace lockstep {

enum class InputType { floats, ids, sparse_rows };

/// Something that a network needs for each sample. The data supplies it by its name.
struct Input {
  std::string_view name;
  InputType type = InputType::floats;
  Shape shape;
};

inline constexpr std::string_view kFeaturesInput = "features";
/// The sample's row in the table of each embedded column.
inline constexpr std::string_view kColumnsInput = "columns";
inline constexpr std::string_view kTokensInput = "tokens";
inline constexpr std::string_view kNextTokensInput = "next tokens";
/// In a packed batch, the rows that the head works on. `kNextTokensInput` then has a token for each of those.
inline constexpr std::string_view kScoredRowsInput = "scored rows";
/// A class as an id, or a value for each output.
inline constexpr std::string_view kLabelsInput = "labels";
/// What the sample's loss is multiplied by.
inline constexpr std::string_view kClassWeightInput = "class weight";

}  // namespace lockstep
