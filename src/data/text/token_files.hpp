#pragma once

#include <string>

#include "core/input_file.hpp"
#include "data/elements.hpp"
#include "data/text/merges.hpp"
#include "data/text/tokenizer.hpp"
#include "lockstep/choices.hpp"

namespace lockstep {

/// Ids in their stored type.
struct StoredTokens {
  std::string name;
  StoredBytes bytes;
  ElementType type = ElementType::uint16;
  bool big_endian = false;
  std::string tokenizer;  ///< As `tokenizer_record` gives it. Empty if the file does not say.

  std::uint64_t size() const { return bytes.view().size() / size_of(type); }

  /// Fills `ids`, from place `first` on. None is beyond `vocabulary`, even if the file has just been changed.
  void read(std::uint64_t first, std::span<TokenId> ids, std::size_t vocabulary) const;

  /// Refuses an id that is negative or not below `vocabulary`, and gives the least vocabulary that holds them all.
  std::size_t check(std::size_t vocabulary, Monitor& monitor) const;
};

/// The comment in the header of a .npy file that `lockstep tokenize` writes.
std::string tokenizer_record(const Tokenizer& tokenizer);

/// Whether `--data` names tokens, and not text, by the extension of its first file.
bool names_tokens(const std::string& data, DataFormat format);

/// A .npy file, or a .bin as nanoGPT or llm.c writes it. `is_legacy` is as in `Encoding`.
StoredTokens open_token_file(const std::string& path, bool is_legacy, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep
