#include "data/tfrecord/rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "core/console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/growing_bytes.hpp"
#include "data/read_progress.hpp"
#include "data/tfrecord/example.hpp"
#include "data/tfrecord/record_file.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputColumn, name, width, holds_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExampleLayout, rows, columns, label_column, label_width, label_names, kept_cells)

namespace {

constexpr std::size_t kMaxClassNames = 100'000;
constexpr std::string_view kRawSuffix = ":uint8";

const char* image_format_of(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "PNG";
  // Pixels may start like a JPEG by chance, but hardly end like one too.
  return bytes.starts_with("\xff\xd8\xff") && bytes.ends_with("\xff\xd9") ? "JPEG" : nullptr;
}

std::string text_of(const tf::Feature& feature) {
  const auto join = [](const auto& list) { return fmt::format("{}", fmt::join(list.values(), " ")); };
  if (feature.has_texts()) return join(feature.texts());
  return feature.has_floats() ? join(feature.floats()) : join(feature.integers());
}

/// Turns examples into rows. Its refusals leave the record's place to the caller.
class RowWriter {
 public:
  RowWriter(const DataSource& source, MemoryBudget& memory)
      : source_(source), bytes_(memory, "the rows of " + source.data) {
    if (source.encoding != nullptr) {
      layout_.columns = source.encoding->columns;
      layout_.label_column = source.encoding->label_column;
    }
    if (!source.read.label_column.empty()) layout_.label_column = source.read.label_column;
  }

  void add(std::string_view record) {
    example_.parse(record);
    if (layout_.rows == 0) choose_columns();
    if (source_.needs_labels) add_label(example_.feature(layout_.label_column));
    for (const InputColumn& column : layout_.columns) {
      const std::size_t width = add_values(example_.feature(column.name), column.holds_bytes);
      if (width != column.width)
        refuse("'{}' has {}, where {} are due", column.name, format_count(width, "value"), column.width);
    }
    for (const std::string& name : source_.kept_columns)
      layout_.kept_cells.push_back(text_of(example_.feature(name).feature()));
    ++layout_.rows;
  }

  Buffer finish() && { return std::move(bytes_).finish(to_bytes(layout_)); }

 private:
  void choose_columns() {
    std::vector<std::string> wanted = source_.read.columns;
    if (layout_.label_column.empty()) layout_.label_column = "label";
    if (!layout_.columns.empty()) return;
    if (wanted.empty()) {
      for (const tf::NamedFeature* entry : example_.features()) wanted.push_back(entry->name());
    }
    for (const std::string& name : source_.read.ignore_columns) std::erase(wanted, example_.feature(name).name());
    std::erase(wanted, layout_.label_column);
    if (wanted.empty()) refuse("it has no feature but the label");
    for (std::string_view name : wanted) {
      const bool is_raw = name.ends_with(kRawSuffix);
      name.remove_suffix(is_raw ? kRawSuffix.size() : 0);
      const std::size_t width = add_values(example_.feature(name), is_raw);
      if (width == 0) refuse("'{}' has no values", name);
      layout_.columns.push_back({.name = std::string(name), .width = width, .holds_bytes = is_raw});
    }
    bytes_.clear();
  }

  /// Appends a feature's values, and returns their number.
  std::size_t add_values(const tf::NamedFeature& entry, bool as_bytes) {
    if (!entry.feature().has_texts()) {
      if (as_bytes) refuse("'{}' holds numbers, not raw bytes; name it without {}", entry.name(), kRawSuffix);
      warn_of_lost_digits(entry);
      return add_numbers<float>(entry.feature());
    }
    const std::size_t before = bytes_.view().size();
    for (const std::string_view text : entry.feature().texts().values()) {
      if (const char* const format = image_format_of(text)) {
        refuse("'{}' holds a {} image, which lockstep does not decode; store the raw pixels", entry.name(), format);
      }
      bytes_.append(text);
    }
    if (!as_bytes) {
      refuse("'{0}' holds bytes; take them as numbers with --columns {0}{1}, or leave them out with --ignore-columns",
             entry.name(), kRawSuffix);
    }
    return bytes_.view().size() - before;
  }

  void warn_of_lost_digits(const tf::NamedFeature& entry) {
    const auto is_rounded = [](std::int64_t value) {
      return static_cast<float>(value) != static_cast<long double>(value);
    };
    if (has_warned_ || std::ranges::none_of(entry.feature().integers().values(), is_rounded)) return;
    has_warned_ = true;
    note(
        fmt::format("warning: '{}' has whole numbers that float32 rounds; store them less an offset, or leave them out "
                    "with --ignore-columns",
                    entry.name()));
  }

  template <class Stored>
  std::size_t add_numbers(const tf::Feature& feature) {
    const auto add_all = [&](const auto& values) {
      for (const auto value : values) bytes_.append_value(static_cast<Stored>(value));
      return values.size();
    };
    return feature.has_floats() ? add_all(feature.floats().values()) : add_all(feature.integers().values());
  }

  void add_label(const tf::NamedFeature& entry) {
    const bool is_name = entry.feature().has_texts();
    if (layout_.rows > 0 && is_name == layout_.label_names.empty())
      refuse("'{}' mixes names and numbers", entry.name());
    const std::size_t width = is_name ? add_label_name(entry) : add_numbers<double>(entry.feature());
    if (layout_.rows == 0) layout_.label_width = std::max<std::size_t>(width, 1);
    if (width != layout_.label_width)
      refuse("'{}' has {}, where {} are due", entry.name(), format_count(width, "value"), layout_.label_width);
  }

  std::size_t add_label_name(const tf::NamedFeature& entry) {
    const auto& names = entry.feature().texts().values();
    if (names.size() != 1) refuse("'{}' has {}, and a label is one", entry.name(), format_count(names.size(), "name"));
    const auto [number, is_new] = label_numbers_.try_emplace(names[0], label_numbers_.size());
    if (is_new) layout_.label_names.push_back(names[0]);
    if (label_numbers_.size() > kMaxClassNames)
      refuse("'{}' has more than the limit of {} names", entry.name(), format_count(kMaxClassNames));
    bytes_.append_value(static_cast<double>(number->second));
    return 1;
  }

  const DataSource& source_;
  ExampleLayout layout_;
  GrowingBytes bytes_;
  std::map<std::string, std::size_t> label_numbers_;
  ExampleParser example_;
  bool has_warned_ = false;
};

}  // namespace

std::size_t ExampleLayout::row_bytes() const {
  std::size_t bytes = label_width * sizeof(double);
  for (const InputColumn& column : columns) bytes += column.width * (column.holds_bytes ? 1 : sizeof(float));
  return bytes;
}

// CBOR, since names need not be UTF-8.
std::string to_bytes(const ExampleLayout& layout) {
  std::string bytes;
  nlohmann::json::to_cbor(layout, bytes);
  return bytes;
}

ExampleLayout layout_from_bytes(std::string_view bytes) {
  return nlohmann::json::from_cbor(bytes).get<ExampleLayout>();
}

Buffer parse_examples(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                      Monitor& monitor) {
  RowWriter writer(source, memory);
  ReadProgress progress;
  std::string record;
  for (const std::string& path : files) {
    for (RecordFile file(path, monitor); file.next(record); progress.add_row(path)) {
      try {
        writer.add(record);
      } catch (const Error& error) {
        refuse("{}: {}", file.place(), error.what());
      }
    }
  }
  return std::move(writer).finish();
}

ExampleLayout layout_of(const Buffer& parsed) {
  return layout_from_bytes(split_summary(parsed.as<std::byte>()).second);
}

}  // namespace lockstep
