#include "data/table/parsed_table.hpp"

#include <fmt/format.h>

#include <cstring>

#include "core/hash.hpp"
#include "core/unicode.hpp"
#include "data/growing_bytes.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

/// Gives what `hash_in_pieces` would for all the values that are added.
class PieceHasher {
 public:
  PieceHasher(std::uint64_t seed, Monitor& monitor) : hash_(seed), monitor_(monitor) {}

  template <class Value>
  void add(Value value) {
    for (const std::uint32_t word : std::bit_cast<std::array<std::uint32_t, sizeof(Value) / 4>>(value)) {
      piece_.push_back(word);
      if (piece_.size() * sizeof word == kHashPieceBytes) finish();
    }
  }

  std::uint64_t finish() {
    hash_ = hash_in_pieces(std::as_bytes(std::span(piece_)), hash_, monitor_);
    piece_.clear();
    return hash_;
  }

 private:
  std::uint64_t hash_;
  Monitor& monitor_;
  std::vector<std::uint32_t> piece_;
};

}  // namespace

ParsedTable::ParsedTable(std::span<const std::byte> bytes, bool exact_cells) : exact_cells_(exact_cells) {
  auto [rest, summary] = split_summary(bytes);
  survey_ = survey_from_bytes(summary);
  width_ = survey_.columns.size();
  cells_ = {reinterpret_cast<const Cell*>(bytes.data()), survey_.rows * width_};
  rest.remove_prefix(cells_.size_bytes());
  for (std::uint32_t size = 0; !rest.empty(); rest.remove_prefix(sizeof size + size)) {
    std::memcpy(&size, rest.data(), sizeof size);
    kept_cells_.push_back(rest.substr(sizeof size, size));
  }
  for (const ColumnSurvey& column : survey_.columns) {
    std::vector<double>& numbers = spelt_numbers_.emplace_back();
    for (const std::string& spelling : column.spellings.strings()) numbers.push_back(number_in(spelling).value());
  }
}

std::string ParsedTable::text(Cell cell, std::size_t place) const {
  const ColumnSurvey& column = survey_.columns[place];
  if (holds_word(cell)) return std::string(column.words[cell - kFirstWord]);
  if (!holds_double(cell)) return std::string(column.spellings[cell - kFirstSpelling]);
  const auto number = std::bit_cast<double>(cell);
  return exact_cells_ ? fmt::to_string(number) : fmt::to_string(static_cast<float>(number));
}

std::uint64_t ParsedTable::content_hash(std::span<const Hashed> columns, Monitor& monitor) const {
  std::uint64_t hash = 0;
  for (std::size_t place = 0; place < width_; ++place) {
    if (columns[place] == Hashed::not_at_all) continue;
    const ColumnSurvey& column = survey_.columns[place];
    hash = hash_text(casefold(column.name), hash);
    for (std::size_t i = 0; i < column.words.size(); ++i) hash = hash_text(column.words[i], hash);
    monitor.progress();
    if (columns[place] != Hashed::as_text) continue;
    for (const std::string& spelling : column.spellings.strings()) hash = hash_text(spelling, hash);
  }
  if (!exact_cells_) return version_1_hash(hash, monitor);
  // Checkpoints hold this hash, so the offset is fixed, and must not follow the limit on categories.
  constexpr Cell kHashOfFirstSpelling = kFirstWord + 10'000;
  PieceHasher hasher(hash, monitor);
  for (std::size_t i = 0; i < cells_.size(); i += width_) {
    for (std::size_t place = 0; place < width_; ++place) {
      if (columns[place] == Hashed::not_at_all) continue;
      const Cell cell = cells_[i + place];
      if (holds_double(cell) || cell < kFirstSpelling) {
        hasher.add(cell);
      } else {
        hasher.add(columns[place] == Hashed::as_text ? cell - kFirstSpelling + kHashOfFirstSpelling
                                                     : std::bit_cast<Cell>(number(cell, place)));
      }
    }
  }
  return hasher.finish();
}

// A row was a float for each column, with NaNs as here, and then the last column's number again as a double.
std::uint64_t ParsedTable::version_1_hash(std::uint64_t seed, Monitor& monitor) const {
  constexpr std::uint32_t kMissingFloat = 0x7fc00000;
  PieceHasher hasher(seed, monitor);
  for (RowId id = 0; id < survey_.rows; ++id) {
    for (const Cell cell : row(id)) {
      if (holds_double(cell)) {
        hasher.add(static_cast<float>(std::bit_cast<double>(cell)));
      } else {
        hasher.add(static_cast<std::uint32_t>(kMissingFloat + (cell - kMissingCell)));
      }
    }
    hasher.add(holds_double(row(id).back()) ? row(id).back() : Cell{0});
  }
  return hasher.finish();
}

}  // namespace lockstep
