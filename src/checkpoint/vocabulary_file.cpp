#include "checkpoint/vocabulary_file.hpp"

#include <map>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "core/json.hpp"
#include "data/words.hpp"

namespace lockstep {

// Neither direction builds a tree, which for millions of values would take gigabytes.

std::string vocabulary_text(const Encoding& encoding, Monitor& monitor) {
  std::string text;
  for (const InputColumn& column : encoding.columns) {
    if (!column.vocabulary) continue;
    text.append(text.empty() ? "{" : ",\n").append(json_line(column.name)).append(": [");
    const Words& words = *column.vocabulary->words;
    for (std::size_t i = 0; i < words.size(); ++i) {
      text.append(i == 0 ? "" : ",").append(json_line(words[i]));
      monitor.progress();
    }
    text += ']';
  }
  return text + "}\n";
}

std::filesystem::path vocabulary_beside(const std::filesystem::path& weights) {
  std::error_code unreadable;
  return (std::filesystem::is_directory(weights, unreadable) ? weights : weights.parent_path()) / kVocabularyName;
}

std::string read_vocabulary_text(const std::filesystem::path& file, Monitor& monitor) {
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable))
    refuse("{} is missing; it holds the values of the model's embedded columns, so copy it with the weights",
           file.string());
  return read_text_file(file, std::size_t{16} << 30, monitor);
}

void fill_vocabularies(Encoding& encoding, std::string_view text, const std::filesystem::path& file, Monitor& monitor) {
  std::map<std::string, Words> by_column;
  Words* latest = nullptr;
  bool is_flat = true;
  const auto take = [&](int depth, SortedJson::parse_event_t event, const SortedJson& value) {
    using Event = SortedJson::parse_event_t;
    monitor.progress();
    is_flat = is_flat && depth <= 2;
    if (event == Event::key) latest = &by_column[value.get<std::string>()];
    if (event == Event::value && value.is_string() && latest != nullptr)
      latest->push_back(value.get_ref<const std::string&>());
    return event != Event::value && is_flat;
  };
  const bool is_json = !SortedJson::parse(text, take, /*allow_exceptions=*/false).is_discarded();
  for (InputColumn& column : encoding.columns) {
    if (!column.vocabulary) continue;
    const auto words = std::make_shared<const Words>(std::move(by_column[column.name]));
    if (!is_json || words->size() != column.vocabulary->size || words->hash() != column.vocabulary->hash) {
      refuse("{} is damaged, or another model's: the values of '{}' do not match their checksum; copy it again",
             file.string(), column.name);
    }
    column.vocabulary->words = words;
  }
}

}  // namespace lockstep
