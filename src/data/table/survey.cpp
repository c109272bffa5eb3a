#include "data/table/survey.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"

namespace lockstep {

void to_json(nlohmann::json& json, const Words& words) { json = words.to_bytes(); }
void from_json(const nlohmann::json& json, Words& words) {
  words = Words::from_bytes(json.get_ref<const std::string&>());
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sighting, place, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowCounter, is_unbroken, first, last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnSurvey, name, is_declared, vector_width, numbers, nominal_numbers, missing,
                                   sum, words, word_counts, counter, is_unread_id, first_word, first_undated_word,
                                   spellings, has_all_spellings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TableSurvey, rows, columns, labels, kept_names, notes, unnamed_columns)

std::string to_bytes(const TableSurvey& survey) {
  std::string bytes;
  nlohmann::json::to_cbor(survey, bytes);
  return bytes;
}

TableSurvey survey_from_bytes(std::string_view bytes) { return nlohmann::json::from_cbor(bytes).get<TableSurvey>(); }

std::size_t place_of(const std::string& name, const TableSurvey& survey, std::size_t likely) {
  if (survey.columns[likely].name == name) return likely;
  auto found = std::ranges::find(survey.columns, name, &ColumnSurvey::name);
  if (found == survey.columns.end()) {
    found = std::ranges::find(survey.columns, casefold(name), [](const auto& c) { return casefold(c.name); });
  }
  return found - survey.columns.begin();
}

namespace {

void merge(ColumnSurvey& column, const ColumnSurvey& more) {
  column.numbers += more.numbers;
  column.nominal_numbers += more.nominal_numbers;
  column.missing += more.missing;
  column.sum += more.sum;
  if (column.first_word.place.empty()) column.first_word = more.first_word;
  if (column.first_undated_word.place.empty()) column.first_undated_word = more.first_undated_word;
  column.words.append(more.words);
  column.word_counts.insert(column.word_counts.end(), more.word_counts.begin(), more.word_counts.end());
  column.counter.add(more.counter.first, /*starts_file=*/true);
  column.counter = {column.counter.is_unbroken && more.counter.is_unbroken, column.counter.first, more.counter.last};
  column.is_unread_id = column.is_unread_id || more.is_unread_id;
  column.spellings.append(more.spellings);
  column.has_all_spellings = column.has_all_spellings && more.has_all_spellings;
}

}  // namespace

TableSurvey merge_shards(ReadingGroup& group, TableSurvey own) {
  if (!group.is_sharded()) return own;
  TableSurvey all;
  int shard = -1;
  for (const std::string& bytes : group.across_shards(to_bytes(own))) {
    ++shard;
    TableSurvey theirs = survey_from_bytes(bytes);
    if (theirs.rows == 0) continue;
    if (all.rows == 0) {
      all = std::move(theirs);
      continue;
    }
    all.rows += theirs.rows;
    for (const std::string& note : theirs.notes) {
      if (std::ranges::count(all.notes, note) == 0) all.notes.push_back(note);
    }
    const std::size_t count = all.columns.size();
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t place = theirs.columns.size() == count ? place_of(all.columns[i].name, theirs, i) : count;
      if (place == count || (place < theirs.features()) != (i < all.features())) {
        refuse(
            "the shard of rank {} has other columns, or another label, than those before it; see --columns and "
            "--label-column",
            shard);
      }
      merge(all.columns[i], theirs.columns[place]);
    }
  }
  return all;
}

}  // namespace lockstep
