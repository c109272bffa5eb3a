#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_description.hpp"
#include "core/atomic_file.hpp"
#include "core/parameter.hpp"

namespace lockstep {

using VisitValues = std::function<void(std::span<const float>)>;
/// Shows a parameter's values in the order of a file, a piece at a time.
using ReadParameter = std::function<void(const Parameter&, const VisitValues&)>;

struct ModelContents {
  const ModelDescription& description;
  std::span<const Parameter> parameters;
  ReadParameter read;
  std::optional<std::uint64_t> steps;  ///< That the run has taken.
  Storage storage = Storage::fp32;
};

/// Commits the file, and never holds more than a piece of it. Throws a `storage` error.
void save_model(AtomicFile&& file, const ModelContents& contents, Monitor& monitor);

/// What a folder needs for a model: model.safetensors; or past `max_shard_size`, the hub's shards and then their index.
std::vector<std::string> model_file_names(const ModelContents& contents, std::uint64_t max_shard_size);

/// Calls `fill` with the file of that name, as `RunFolder::write` does.
using WriteFile = std::function<void(const std::string& name, const std::function<void(AtomicFile&&)>& fill)>;

/// Writes those files, in that order.
void save_model_files(const WriteFile& write, const ModelContents& contents, std::uint64_t max_shard_size,
                      Monitor& monitor);

}  // namespace lockstep
