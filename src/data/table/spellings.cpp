#include "data/table/spellings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

struct LetterCase {
  std::size_t letters = 0;
  std::size_t capitals = 0;
  bool has_inner_capital = false;

  bool is_mixed() const { return capitals > 0 && capitals < letters; }
  /// Neither "mega watt", "Mega Watt" nor "MEGA WATT".
  bool is_irregular() const { return is_mixed() && has_inner_capital; }
};

LetterCase letter_case_of(std::string_view word) {
  LetterCase found;
  for (bool follows_letter = false; !word.empty();) {
    utf8proc_int32_t letter = 0;
    const auto bytes =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &letter);
    word.remove_prefix(std::max<std::ptrdiff_t>(bytes, 1));
    const bool is_capital = utf8proc_category(letter) == UTF8PROC_CATEGORY_LU;
    found.has_inner_capital = found.has_inner_capital || (is_capital && follows_letter);
    follows_letter = is_capital || utf8proc_category(letter) == UTF8PROC_CATEGORY_LL;
    found.letters += follows_letter ? 1 : 0;
    found.capitals += is_capital ? 1 : 0;
  }
  return found;
}

std::string_view without_zero_fraction(std::string_view word) {
  return word.ends_with(".0") && number_in(word) ? word.substr(0, word.size() - 2) : word;
}

// pandas writes a column of whole numbers with ".0" once it has a gap, so a set of files may have both.
Words with_whole_numbers_merged(Words words, Monitor& monitor) {
  if (words.count_if([](std::string_view word) { return word.ends_with(".0"); }) == 0) return words;
  Words plain;
  for (std::size_t i = 0; i < words.size(); ++i) plain.push_back(without_zero_fraction(words[i]));
  plain = plain.sorted_set(monitor);
  return plain.size() < words.size() ? plain : words;
}

using Counts = std::map<std::string, std::uint64_t>;

void refuse_doubtful_case(const Counts& spellings, const std::string& column, const std::string& source) {
  for (auto one = spellings.begin(); one != spellings.end(); ++one) {
    for (auto other = spellings.begin(); other != one; ++other) {
      if (!case_may_matter(one->first, other->first)) continue;
      refuse(
          "{}: '{}' has both {} and {}, which may or may not be the same; name it in --categorical to keep them apart, "
          "or spell them alike",
          source, column, quoted_cell(other->first), quoted_cell(one->first));
    }
  }
}

// Each word takes its commonest spelling. The order decides the positive class, and "Yes" comes before "no", so if the
// spellings would upset it, all go into lower case.
Words with_case_folded(const ColumnSurvey& column, const std::string& source) {
  std::map<std::string, Counts> groups;
  for (std::size_t i = 0; i < column.words.size(); ++i)
    groups[casefold(column.words[i])][std::string(column.words[i])] += column.word_counts[i];
  std::vector<std::string> commonest;
  bool has_merged = false;
  for (const auto& [lower, spellings] : groups) {
    refuse_doubtful_case(spellings, column.name, source);
    commonest.push_back(std::ranges::max_element(spellings, {}, &Counts::value_type::second)->first);
    has_merged = has_merged || spellings.size() > 1;
  }
  const bool lowers = has_merged && !std::ranges::is_sorted(commonest);
  Words words;
  for (const std::string& word : commonest)
    words.push_back(lowers && !case_may_matter(word, casefold(word)) ? casefold(word) : word);
  return words;
}

}  // namespace

// Short words are often symbols, such as units or the genotypes AA, Aa and aa, and two irregular ones are codes.
bool case_may_matter(std::string_view one, std::string_view other) {
  constexpr std::size_t kMaxSymbolLetters = 4;
  if (one == other || flag_in(one)) return false;
  const LetterCase first = letter_case_of(one);
  const LetterCase second = letter_case_of(other);
  if (first.letters <= 2) return first.letters == 1 || first.is_mixed() || second.is_mixed();
  if (first.letters <= kMaxSymbolLetters) return first.is_irregular() || second.is_irregular();
  return first.is_irregular() && second.is_irregular();
}

Words distinct_values(const ColumnSurvey& column, const std::string& source, Monitor& monitor) {
  const Words words =
      column.is_declared ? column.words.sorted_set(monitor) : with_case_folded(column, source).sorted_set(monitor);
  return with_whole_numbers_merged(words, monitor);
}

}  // namespace lockstep
