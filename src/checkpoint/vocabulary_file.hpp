#pragma once

// vocabulary.json, beside a model's weights: each embedded column's values, in the order of their vectors.

#include <filesystem>
#include <string>

#include "data/encoding.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

inline constexpr const char* kVocabularyName = "vocabulary.json";

std::string vocabulary_text(const Encoding& encoding, Monitor& monitor);

/// `weights` is a file or a run's folder.
std::filesystem::path vocabulary_beside(const std::filesystem::path& weights);
std::string read_vocabulary_text(const std::filesystem::path& file, Monitor& monitor);

/// Gives each vocabulary its words. Refuses any that are not those whose hash the model holds.
void fill_vocabularies(Encoding& encoding, std::string_view text, const std::filesystem::path& file, Monitor& monitor);

}  // namespace lockstep
