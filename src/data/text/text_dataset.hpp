#pragma once

#include "data/eval_split.hpp"
#include "data/text/token_files.hpp"

namespace lockstep {

/// A run of tokens, cut into windows of the context's length. A short remainder is left out.
class TextDataset final : public Dataset {
 public:
  /// The tokens of several files, end to end.
  struct Stream {
    std::vector<StoredTokens> parts;
    std::vector<std::uint64_t> ends;
  };

  /// Refuses `tokens` that hold no window, unless they are a shard's.
  TextDataset(Schema schema, std::shared_ptr<const Stream> stream, Range tokens);

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return tokens_.empty() ? 0 : (tokens_.size() - 1) / schema_.features; }
  const TextDataset* text() const override { return this; }
  void gather_ids(const IdRequest& request, std::span<const RowId> ids, std::span<TokenId> tokens) const override;
  // A text has neither float features nor labels.
  void gather(std::span<const RowId> /*ids*/, std::span<float> /*features*/) const override {}
  void gather_labels(std::span<const RowId> /*ids*/, std::span<double> /*labels*/) const override {}
  std::uint64_t content_hash(Monitor& monitor) const override;

  SplitData hold_out_end(double share) const;

 private:
  Schema schema_;
  std::shared_ptr<const Stream> stream_;
  Range tokens_;
};

/// Documents, conversations, token files or synthetic tokens. The schema's `declared_classes` is the vocabulary.
std::unique_ptr<Dataset> open_text(const DataSource& source, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep
