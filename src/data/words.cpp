#include "data/words.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "core/hash.hpp"

namespace lockstep {

// The text, the starts, and the count of those.
std::string Words::to_bytes() const {
  const std::uint64_t count = starts_.size();
  return std::string(text_)
      .append(reinterpret_cast<const char*>(starts_.data()), count * sizeof count)
      .append(reinterpret_cast<const char*>(&count), sizeof count);
}

Words Words::from_bytes(std::string_view bytes) {
  std::uint64_t count = 0;
  std::memcpy(&count, bytes.end() - sizeof count, sizeof count);
  Words words;
  words.text_ = bytes.substr(0, bytes.size() - (count + 1) * sizeof count);
  words.starts_.resize(count);
  std::memcpy(words.starts_.data(), bytes.data() + words.text_.size(), count * sizeof count);
  return words;
}

void Words::append(const Words& more) {
  for (std::size_t place = 0; place < more.size(); ++place) push_back(more[place]);
}

Words Words::sorted_set(Monitor& monitor) const {
  std::vector<std::string_view> all(size());
  for (std::size_t place = 0; place < size(); ++place) all[place] = (*this)[place];
  std::uint64_t comparisons = 0;
  std::ranges::sort(all, [&](std::string_view one, std::string_view other) {
    if (++comparisons % (1 << 16) == 0) monitor.progress();
    return one < other;
  });
  Words sorted;
  for (const std::string_view word : all) {
    if (sorted.empty() || sorted[sorted.size() - 1] != word) sorted.push_back(word);
  }
  return sorted;
}

std::vector<std::string> Words::strings() const {
  std::vector<std::string> all;
  for (std::size_t place = 0; place < size(); ++place) all.emplace_back((*this)[place]);
  return all;
}

std::uint64_t Words::hash() const { return hash_bytes(std::as_bytes(std::span(starts_)), hash_text(text_)); }

std::size_t WordIndex::slot_of(const Words& words, std::string_view word) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(word) & mask;
  while (slots_[slot] != 0 && words[slots_[slot] - 1] != word) slot = (slot + 1) & mask;
  return slot;
}

std::optional<std::size_t> WordIndex::find(const Words& words, std::string_view word) {
  if (2 * words.size() > slots_.size()) {
    slots_.assign(std::bit_ceil(3 * words.size()), 0);
    indexed_ = 0;
  }
  for (; indexed_ < words.size(); ++indexed_) slots_[slot_of(words, words[indexed_])] = indexed_ + 1;
  const std::uint32_t found = slots_[slot_of(words, word)];
  return found == 0 ? std::nullopt : std::optional<std::size_t>(found - 1);
}

}  // namespace lockstep
