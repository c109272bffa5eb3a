#pragma once

#include <filesystem>

#include "checkpoint/transformers_files.hpp"

namespace lockstep {

/// A tokenizer's file, under the name tokenizer.json. If that is its own name, also the files beside it that belong to
/// it, and config.json. They are copied into a run's folder, so one that links to somewhere else is refused.
TextFiles read_tokenizer_files(const std::filesystem::path& tokenizer, Monitor& monitor);

}  // namespace lockstep
