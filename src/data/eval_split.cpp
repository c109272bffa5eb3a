#include "data/eval_split.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/classes.hpp"
#include "kernels/random.hpp"

namespace lockstep {
namespace {

class Subset final : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> whole, std::vector<RowId> ids)
      : whole_(std::move(whole)), ids_(std::move(ids)) {}

  const Schema& schema() const override { return whole_->schema(); }
  std::uint64_t rows() const override { return ids_.size(); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    gather_in_blocks(&Dataset::gather, ids, features, schema().features);
  }

  void gather_bytes(std::span<const RowId> ids, std::span<std::uint8_t> features) const override {
    gather_in_blocks(&Dataset::gather_bytes, ids, features, schema().features);
  }

  void gather_doubles(std::span<const RowId> ids, std::span<double> features) const override {
    gather_in_blocks(&Dataset::gather_doubles, ids, features, schema().features);
  }

  void gather_sparse(std::span<const RowId> ids, SparseRows& rows) const override {
    thread_local std::vector<RowId> in_whole;  // Like `rows`, it soon stops growing.
    in_whole.resize(ids.size());
    std::ranges::transform(ids, in_whole.begin(), [&](RowId id) { return ids_[id]; });
    whole_->gather_sparse(in_whole, rows);
  }

  void gather_ids(const IdRequest& request, std::span<const RowId> ids, std::span<std::int32_t> values) const override {
    const auto gather_block = [&](const Dataset& whole, auto block, auto part) {
      whole.gather_ids(request, block, part);
    };
    gather_in_blocks(gather_block, ids, values, schema().encoding.embedded_columns());
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    gather_in_blocks(&Dataset::gather_labels, ids, labels, schema().label_columns);
  }

  void prefetch(std::span<const RowId> ids) const override {
    if (!schema().is_streamed) return;
    std::vector<RowId> in_whole;
    for (const RowId id : ids) in_whole.push_back(ids_[id]);
    whole_->prefetch(in_whole);
  }

  ConversationTokens conversation(RowId id) const override { return whole_->conversation(ids_[id]); }
  void forget_old_prefetches() const override { whole_->forget_old_prefetches(); }
  RowId row_in_source(RowId id) const override { return whole_->row_in_source(ids_[id]); }

  std::uint64_t content_hash(Monitor& monitor) const override {
    return hash_bytes(std::as_bytes(std::span(ids_)), whole_->content_hash(monitor));
  }

 private:
  // The ids are translated on the stack, since gathering allocates nothing and may run on several threads.
  template <class Gather, class Value>
  void gather_in_blocks(Gather gather_from, std::span<const RowId> ids, std::span<Value> values,
                        std::size_t width) const {
    std::array<RowId, 256> block{};
    for (std::size_t first = 0; first < ids.size(); first += block.size()) {
      const std::size_t count = std::min(block.size(), ids.size() - first);
      for (std::size_t i = 0; i < count; ++i) block[i] = ids_[ids[first + i]];
      std::invoke(gather_from, *whole_, std::span(block).first(count), values.subspan(first * width, count * width));
    }
  }

  std::shared_ptr<const Dataset> whole_;
  std::vector<RowId> ids_;
};

struct Stratum {
  std::uint64_t rows_left = 0;
  std::uint64_t to_hold = 0;
};

// Running totals are rounded, over the classes and then over the shards, so that errors do not add up.
std::vector<Stratum> apportion(const std::vector<std::vector<double>>& counts_by_shard, const SplitRule& rule) {
  std::vector<Stratum> strata;
  double rows_so_far = 0;
  double held_so_far = 0;
  for (std::size_t index = 0; index < counts_by_shard.front().size(); ++index) {
    double rows = 0;
    double before = 0;
    for (std::size_t shard = 0; shard < counts_by_shard.size(); ++shard) {
      if (shard == rule.shard) before = rows;
      rows += counts_by_shard[shard][index];
    }
    rows_so_far += rows;
    const double held = std::clamp(std::round(rule.share * rows_so_far) - held_so_far, 0.0, std::max(rows - 1, 0.0));
    held_so_far += held;
    const double own = counts_by_shard[rule.shard][index];
    const auto held_among = [&](double first_rows) { return std::round(held * first_rows / std::max(rows, 1.0)); };
    strata.push_back(
        {static_cast<std::uint64_t>(own), static_cast<std::uint64_t>(held_among(before + own) - held_among(before))});
  }
  if (held_so_far == 0) {
    refuse("--eval-split {} holds out none of the {}; raise it, or give --eval-data", rule.share,
           format_count(static_cast<std::uint64_t>(rows_so_far), "row"));
  }
  return strata;
}

}  // namespace

SplitData hold_out(std::unique_ptr<Dataset> data, const Task& task, const SplitRule& rule, MemoryBudget& memory,
                   Monitor& monitor) {
  memory.reserve(static_cast<double>(data->rows()) * sizeof(RowId), "the split of " + data->schema().name);
  MemoryBudget passing = memory;  // The targets are gone on return.
  std::vector<float> classes;
  if (data->schema().label_columns > 0) classes = encode_targets(*data, task, passing, monitor);
  if (task.class_count() == 0 || task.positions() > 1) classes.assign(data->rows(), 0);
  std::vector<Stratum> strata = apportion(
      class_counts_by_shard(classes, std::max<std::size_t>(task.class_count(), 1), *data->schema().group), rule);

  // Selection sampling: each row is held with the chance that leaves exactly the right number.
  const RandomKey key = random_key(rule.seed, RandomUse::eval_split).fork(rule.shard);
  std::vector<RowId> training;
  std::vector<RowId> held;
  for (RowId row = 0; row < classes.size(); ++row) {
    Stratum& stratum = strata[class_of(classes[row])];
    const bool holds = key.bits(row) % stratum.rows_left-- < stratum.to_hold;
    if (holds) --stratum.to_hold;
    (holds ? held : training).push_back(row);
  }
  std::vector<std::string> notes =
      rule.fits_encoding ? data->fit_encoding(training, monitor) : std::vector<std::string>();
  const std::shared_ptr<const Dataset> whole = std::move(data);
  return {std::make_unique<Subset>(whole, std::move(training)), std::make_unique<Subset>(whole, std::move(held)),
          std::move(notes)};
}

}  // namespace lockstep
