#pragma once

#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "core/range.hpp"
#include "kernels/storage.hpp"

namespace lockstep {

/// How a step treats a tensor.
enum class Role {
  matrix,     ///< Learnt. Weight decay may be kept to matrices.
  vector,     ///< Learnt.
  frozen,     ///< It has no gradient, no optimizer state and no place in the flat buffers.
  statistic,  ///< A running mean. Its place among the gradients holds the step's sum, weighted by samples.
  counter,    ///< Of the steps that changed the statistics.
};

inline bool is_learnt(Role role) { return role == Role::matrix || role == Role::vector; }

/// A parameter's place in its network's list of them.
using ParameterId = std::size_t;

/// One named tensor of a model.
struct Parameter {
  std::string name;                ///< As in PyTorch's state_dict: "0.weight".
  std::vector<std::size_t> shape;  ///< Row-major, as in PyTorch.
  Range range;                     ///< In the flat buffers, in floats; empty if it is frozen. Padding stays zero.
  Role role = Role::matrix;
  bool is_buffer = false;           ///< As PyTorch has it: a statistic or a counter, even if it is frozen.
  bool is_integer = false;          ///< In a model's file, as PyTorch's num_batches_tracked is.
  bool is_transposed = false;       ///< A matrix that lies column by column in memory, though not in files.
  Storage storage = Storage::fp32;  ///< A frozen matrix keeps the type of its file.
  std::size_t padding_rows = 0;  ///< Of zeros, behind it in memory, so that a matmul can take a round number of rows.
  ParameterId id = 0;

  /// Its name up to the last dot.
  std::string layer() const { return name.substr(0, name.rfind('.')); }
  bool is_frozen() const { return role == Role::frozen; }
  std::size_t size() const { return std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()); }
  std::size_t padded_size() const { return padding_rows == 0 ? size() : size() + padding_rows * shape.back(); }

  /// Where the value at `place` in memory lies in a file's tensor.
  std::size_t place_in_file(std::size_t place) const {
    return is_transposed ? place % shape[0] * shape[1] + place / shape[0] : place;
  }

  /// These two reorder all of its values, on the host.
  void to_file_order(std::span<float> values) const {
    if (!is_transposed) return;
    const std::vector<float> stored(values.begin(), values.end());
    for (std::size_t place = 0; place < values.size(); ++place) values[place_in_file(place)] = stored[place];
  }
  void from_file_order(std::span<float> values) const {
    if (!is_transposed) return;
    const std::vector<float> in_file(values.begin(), values.end());
    for (std::size_t place = 0; place < values.size(); ++place) values[place] = in_file[place_in_file(place)];
  }
};

/// The tensors that a file holds in 16 bits, by their names.
using StoredTypes = std::map<std::string, Storage>;
inline constexpr const char* kEveryTensor = "*";

/// Adjacent parameters of one role, with their padding.
struct ParameterRun {
  Range range;
  Role role = Role::matrix;
};

/// Whether `name` is `prefix`, or lies under it, as "layer1.0.conv1.weight" lies under "layer1" but not under "layer".
inline bool lies_under(std::string_view name, std::string_view prefix) {
  if (prefix.ends_with('.')) prefix.remove_suffix(1);
  return name.starts_with(prefix) && (name.size() == prefix.size() || name[prefix.size()] == '.');
}

}  // namespace lockstep
