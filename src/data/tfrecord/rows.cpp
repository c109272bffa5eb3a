#include "data/tfrecord/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <protozero/exception.hpp>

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

using Kind = ExampleFeature::Kind;

constexpr std::size_t kMostClassNames = 100'000;
constexpr std::string_view kRawSuffix = ":uint8";

const char* image_format_of(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "PNG";
  // Pixels may start like a JPEG by chance, but hardly end like one too.
  return bytes.starts_with("\xff\xd8\xff") && bytes.ends_with("\xff\xd9") ? "JPEG" : nullptr;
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
    parse_example(record, features_);
    if (features_.empty()) refuse("it has no features; is it a tf.train.Example?");
    if (layout_.rows == 0) choose_columns();
    if (source_.needs_labels) add_label(feature_named(layout_.label_column));
    for (const InputColumn& column : layout_.columns) {
      const std::size_t width = add_values(feature_named(column.name), column.holds_bytes);
      if (width != column.width)
        refuse("'{}' has {}, where {} are due", column.name, format_count(width, "value"), column.width);
    }
    for (const std::string& name : source_.kept_columns) layout_.kept_cells.push_back(text_of(feature_named(name)));
    ++layout_.rows;
  }

  Buffer finish() && { return std::move(bytes_).finish(to_bytes(layout_)); }

 private:
  const ExampleFeature& feature_named(std::string_view name) const {
    const auto found = std::ranges::lower_bound(features_, name, {}, &ExampleFeature::name);
    if (found != features_.end() && found->name == name) return *found;
    std::vector<std::string> names;
    for (const ExampleFeature& feature : features_) names.emplace_back(feature.name);
    refuse("it has no feature '{}', only {}. See --columns and --label-column", name, format_list(names, 20));
  }

  void choose_columns() {
    std::vector<std::string> wanted = source_.read.columns;
    if (layout_.label_column.empty()) layout_.label_column = "label";
    if (!layout_.columns.empty()) return;
    if (wanted.empty()) {
      for (const ExampleFeature& feature : features_) wanted.emplace_back(feature.name);
    }
    for (const std::string& name : source_.read.ignore_columns) std::erase(wanted, feature_named(name).name);
    std::erase(wanted, layout_.label_column);
    if (wanted.empty()) refuse("it has no feature but the label");
    for (std::string_view name : wanted) {
      const bool is_raw = name.ends_with(kRawSuffix);
      name.remove_suffix(is_raw ? kRawSuffix.size() : 0);
      const std::size_t width = add_values(feature_named(name), is_raw);
      if (width == 0) refuse("'{}' has no values", name);
      layout_.columns.push_back({.name = std::string(name), .width = width, .holds_bytes = is_raw});
    }
    bytes_.clear();
  }

  /// Returns how many there were.
  std::size_t add_values(const ExampleFeature& feature, bool as_bytes) {
    if (feature.kind != Kind::bytes) {
      if (as_bytes) refuse("'{}' holds numbers, not raw bytes; name it without {}", feature.name, kRawSuffix);
      return add_numbers<float>(feature);
    }
    feature.read(texts_);
    const std::size_t before = bytes_.view().size();
    for (const std::string_view text : texts_) {
      if (const char* const format = image_format_of(text)) {
        refuse("'{}' holds a {} image, which lockstep does not decode; store the raw pixels", feature.name, format);
      }
      bytes_.append(text);
    }
    if (!as_bytes) {
      refuse("'{0}' holds bytes; take them as numbers with --columns {0}{1}, or leave them out with --ignore-columns",
             feature.name, kRawSuffix);
    }
    return bytes_.view().size() - before;
  }

  template <class Stored>
  std::size_t add_numbers(const ExampleFeature& feature) {
    const auto add_all = [&](auto& values) {
      feature.read(values);
      for (const auto value : values) bytes_.append_value(static_cast<Stored>(value));
      return values.size();
    };
    return feature.kind == Kind::floats ? add_all(floats_) : add_all(integers_);
  }

  void add_label(const ExampleFeature& feature) {
    const bool is_name = feature.kind == Kind::bytes;
    if (layout_.rows > 0 && is_name == layout_.label_names.empty())
      refuse("'{}' mixes names and numbers", feature.name);
    const std::size_t width = is_name ? add_label_name(feature) : add_numbers<double>(feature);
    if (layout_.rows == 0) layout_.label_width = std::max<std::size_t>(width, 1);
    if (width != layout_.label_width)
      refuse("'{}' has {}, where {} are due", feature.name, format_count(width, "value"), layout_.label_width);
  }

  std::size_t add_label_name(const ExampleFeature& feature) {
    feature.read(texts_);
    if (texts_.size() != 1)
      refuse("'{}' has {}, and a label is one", feature.name, format_count(texts_.size(), "name"));
    const auto [entry, is_new] = label_numbers_.try_emplace(std::string(texts_[0]), label_numbers_.size());
    if (is_new) layout_.label_names.push_back(entry->first);
    if (label_numbers_.size() > kMostClassNames)
      refuse("'{}' has more than the limit of {} names", feature.name, format_count(kMostClassNames));
    bytes_.append_value(static_cast<double>(entry->second));
    return 1;
  }

  std::string text_of(const ExampleFeature& feature) {
    const auto join = [&](auto& values) {
      feature.read(values);
      return fmt::format("{}", fmt::join(values, " "));
    };
    return feature.kind == Kind::bytes ? join(texts_) : feature.kind == Kind::floats ? join(floats_) : join(integers_);
  }

  const DataSource& source_;
  ExampleLayout layout_;
  GrowingBytes bytes_;
  std::map<std::string, std::size_t> label_numbers_;

  // Of the latest record.
  std::vector<ExampleFeature> features_;
  std::vector<std::string_view> texts_;
  std::vector<float> floats_;
  std::vector<std::int64_t> integers_;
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
      } catch (const protozero::exception&) {
        refuse("{}: it is not a tf.train.Example", file.place());
      }
    }
  }
  return std::move(writer).finish();
}

ExampleLayout layout_of(const Buffer& parsed) {
  return layout_from_bytes(split_summary(parsed.as<std::byte>()).second);
}

}  // namespace lockstep
