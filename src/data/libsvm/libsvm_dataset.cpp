#include "data/libsvm/libsvm_dataset.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/libsvm/parser.hpp"

namespace lockstep {
namespace {

/// What the rows of all shards hold.
struct Extent {
  double rows = 0;
  double entries = 0;
  bool has_zero = false;
  std::size_t index_end = 0;  ///< One past the greatest index.
};

Extent extent_across_shards(ReadingGroup& group, const LibsvmSummary& own) {
  const std::array numbers{static_cast<double>(own.rows), static_cast<double>(own.entries),
                           own.zero.exists() ? 1.0 : 0.0,
                           own.greatest.exists() ? static_cast<double>(own.greatest_index + 1) : 0.0};
  Extent all;
  for (const std::vector<double>& shard : group.numbers_across_shards(numbers)) {
    all = {all.rows + shard[0], all.entries + shard[1], all.has_zero || shard[2] != 0,
           std::max(all.index_end, static_cast<std::size_t>(shard[3]))};
  }
  return all;
}

std::size_t resolve_first_index(const DataSource& source, const Extent& all) {
  if (source.encoding != nullptr && source.encoding->sparse) return source.encoding->first_index;
  if (all.has_zero) return 0;
  if (source.encoding == nullptr || all.index_end > source.features) return 1;
  refuse(
      "the model was trained on dense data, and the indices of {} could count from 0 or from 1; add 0:0 or {}:0 to a "
      "row to say which",
      source.data, source.features);
}

std::size_t resolve_width(const DataSource& source, const Extent& all, std::size_t first_index) {
  if (source.features != 0) return source.features;
  if (source.read.features) return *source.read.features;
  if (all.index_end == 0) refuse("no row of {} has a feature; a row is written like 1 3:0.5 7:1", source.data);
  return all.index_end - first_index;
}

void check_indices(const DataSource& source, std::span<const std::string> files, const LibsvmSummary& own,
                   const Schema& schema) {
  const std::size_t first = schema.encoding.first_index;
  if (first == 1 && own.zero.exists()) {
    refuse(
        "{}: there is an index 0, but the model counts from 1, since its training data had none. If that counted from "
        "0 too, add 0:0 to one of its rows and train again",
        own.zero.text(files));
  }
  if (!source.is_for_training || !own.greatest.exists() || own.greatest_index - first < schema.features) return;
  const bool for_model = source.features != 0;
  refuse("{}: index {} is beyond {} {}, counted from {}; {} --features {} or more", own.greatest.text(files),
         own.greatest_index, for_model ? "the model's" : "the given", format_count(schema.features, "feature"), first,
         for_model ? "train with" : "give", own.greatest_index + 1 - first);
}

std::vector<std::string> doubts_about(const DataSource& source, const Extent& all, const Schema& schema) {
  const std::size_t end = schema.encoding.first_index + schema.features;
  if (all.index_end > end) {
    return {fmt::format("warning: {} has indices up to {}, and the model knows them up to {}; the rest are ignored",
                        source.data, all.index_end - 1, end - 1)};
  }
  if (source.is_for_training || source.encoding != nullptr || all.has_zero || all.index_end == end) return {};
  return {fmt::format("warning: the indices of {} are taken to count from 1; if they count from 0, add 0:0 to a row",
                      source.data)};
}

void check_source(const DataSource& source) {
  const ReadOptions& read = source.read;
  if (read.features && (*read.features == 0 || *read.features > kMaxLibsvmIndex + 1)) {
    refuse("--features is {}; it must be from 1 to {}", *read.features, format_count(kMaxLibsvmIndex + 1));
  }
  if (read.features && source.features != 0 && *read.features != source.features) {
    refuse("--features is {}, but the model takes {}; leave it out", *read.features, source.features);
  }
  if (source.encoding != nullptr && !source.encoding->columns.empty()) {
    refuse("the model finds its columns by name, and {} has no names; give it data like its training data",
           source.data);
  }
  if (!read.label_column.empty() || !read.columns.empty() || !read.ignore_columns.empty() ||
      !source.kept_columns.empty()) {
    refuse("{} has no named columns; leave out --label-column, --columns, --ignore-columns and --keep-columns",
           source.data);
  }
}

class LibsvmDataset final : public Dataset {
 public:
  LibsvmDataset(const DataSource& source, std::span<const std::string> files, Buffer parsed)
      : parsed_(std::move(parsed)), rows_(parsed_) {
    const Extent all = extent_across_shards(*source.group, rows_.summary);
    if (all.rows == 0) source.refuse_empty("rows");
    const std::size_t first_index = resolve_first_index(source, all);
    schema_ = {
        .name = source.data,
        .labels_name = source.data,
        .storage = fmt::format("LIBSVM, indices from {}, {:.1f} set in a row", first_index, all.entries / all.rows),
        .features = resolve_width(source, all, first_index),
        .label_columns = source.needs_labels ? 1U : 0U,
        .encoding{.sparse = true, .first_index = first_index},
        .group = source.group};
    check_indices(source, files, rows_.summary, schema_);
    schema_.notes = doubts_about(source, all, schema_);
    has_unknown_features_ = all.index_end > first_index + schema_.features;
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return rows_.summary.rows; }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    std::ranges::fill(features, 0.0F);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      for (const auto [index, value] : row(ids[i])) {
        if (is_known({index, value})) features[i * schema_.features + index - schema_.encoding.first_index] = value;
      }
    }
  }

  void gather_sparse(std::span<const RowId> ids, SparseRows& rows) const override {
    rows.entries.clear();
    rows.ends.clear();
    for (const RowId id : ids) __builtin_prefetch(row(id).data());  // Shuffled rows lie far apart.
    for (const RowId id : ids) {
      const std::span<const SparseEntry> entries = row(id);
      if (has_unknown_features_) {
        std::ranges::copy_if(entries, std::back_inserter(rows.entries),
                             [&](SparseEntry entry) { return is_known(entry); });
      } else {
        rows.entries.insert(rows.entries.end(), entries.begin(), entries.end());
      }
      rows.ends.push_back(rows.entries.size());
    }
    for (SparseEntry& entry : rows.entries) entry.feature -= static_cast<std::uint32_t>(schema_.encoding.first_index);
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (schema_.label_columns == 0) return;
    for (std::size_t i = 0; i < ids.size(); ++i) labels[i] = rows_.labels[ids[i]];
  }

  std::uint64_t content_hash(Monitor& monitor) const override {
    return hash_in_pieces(rows_.contents, 2 * schema_.features + schema_.encoding.first_index, monitor);
  }

 private:
  std::span<const SparseEntry> row(RowId id) const {
    return rows_.entries.subspan(rows_.starts[id], rows_.starts[id + 1] - rows_.starts[id]);
  }

  bool is_known(SparseEntry entry) const { return entry.feature - schema_.encoding.first_index < schema_.features; }

  Buffer parsed_;
  LibsvmRows rows_;
  Schema schema_;
  bool has_unknown_features_ = false;
};

}  // namespace

std::unique_ptr<Dataset> open_libsvm(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                                     Monitor& monitor) {
  check_source(source);
  return std::make_unique<LibsvmDataset>(source, files, source.group->parse_once([&] {
    return parse_libsvm(files, source.needs_labels, memory, monitor);
  }));
}

}  // namespace lockstep
