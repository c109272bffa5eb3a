#include "checkpoint/vocabulary_file.hpp"

#include <map>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "core/json.hpp"
#include "data/words.hpp"

namespace lockstep {

// Neither direction builds a tree, which for millions of values would take gigabytes.
namespace {

/// Takes an object of lists of strings, and stops at anything else.
class VocabularyReader final : public SortedJson::json_sax_t {
 public:
  VocabularyReader(const Encoding& encoding, Monitor& monitor) : monitor_(monitor) {
    for (const InputColumn& column : encoding.columns) by_column[column.name];
  }

  bool start_object(std::size_t /*size*/) override { return depth_++ == 0; }
  bool start_array(std::size_t /*size*/) override { return depth_++ == 1; }
  bool end_object() override { return true; }
  bool end_array() override { return --depth_ == 1; }

  bool key(string_t& name) override {
    const auto column = by_column.find(name);
    latest_ = column == by_column.end() ? nullptr : &column->second;
    return true;
  }

  bool string(string_t& value) override {
    monitor_.progress();
    if (latest_ != nullptr) latest_->push_back(value);
    return depth_ == 2;
  }

  bool null() override { return false; }
  bool boolean(bool /*value*/) override { return false; }
  bool number_integer(number_integer_t /*value*/) override { return false; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return false; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return false; }
  bool binary(binary_t& /*value*/) override { return false; }
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const SortedJson::exception& /*error*/) override {
    return false;
  }

  std::map<std::string, Words> by_column;

 private:
  Monitor& monitor_;
  int depth_ = 0;
  Words* latest_ = nullptr;
};

}  // namespace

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
  VocabularyReader reader(encoding, monitor);
  const bool is_json = SortedJson::sax_parse(text, &reader);
  for (InputColumn& column : encoding.columns) {
    if (!column.vocabulary) continue;
    const auto words = std::make_shared<const Words>(std::move(reader.by_column[column.name]));
    if (!is_json || words->size() != column.vocabulary->size || words->hash() != column.vocabulary->hash) {
      refuse("{} is damaged, or another model's: the values of '{}' do not match their checksum; copy it again",
             file.string(), column.name);
    }
    column.vocabulary->words = words;
  }
}

}  // namespace lockstep
