#pragma once

#include <string>

#include "core/input_file.hpp"
#include "data/elements.hpp"
#include "data/text/merges.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Ids in their stored type.
struct StoredTokens {
  std::string name;
  StoredBytes bytes;
  ElementType type = ElementType::uint16;
  bool big_endian = false;

  std::uint64_t size() const { return bytes.view().size() / size_of(type); }

  /// Fills `ids`, from place `first` on.
  void read(std::uint64_t first, std::span<TokenId> ids) const;

  /// Refuses an id that is negative or not below `vocabulary`, and gives the least vocabulary that holds them all.
  std::size_t check(std::size_t vocabulary, Monitor& monitor) const;
};

/// Whether `--data` names tokens, and not text, by the extension of its first file.
bool names_tokens(const std::string& data, DataFormat format);

/// A .npy file, or a .bin as nanoGPT or llm.c writes it.
StoredTokens open_token_file(const std::string& path, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep
