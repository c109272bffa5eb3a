#include "engine/packing_feeder.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "engine/packed_batch.hpp"
#include "kernels/loss.hpp"
#include "nn/scratch_plan.hpp"

namespace lockstep {
namespace {

class PackingFeeder final : public Feeder {
 public:
  PackingFeeder(const Network& network, const Samples& samples, const FeederLimits& limits, Backend& backend)
      : samples_(samples),
        limits_(limits),
        multiple_(backend.preferences().length_multiple),
        max_rows_(std::max(limits.tokens_at_once, rows_of_longest_sequence(samples))),
        batch_(network, backend, max_rows_) {}

  std::size_t max_rows() const override { return max_rows_; }
  std::size_t max_losses() const override { return limits_.samples * samples_.max_losses() + max_rows_; }

  std::span<const MicroBatch> cut(std::span<const RowId> rows) override {
    sequences_.clear();
    micro_batches_.assign(1, {});
    for (std::size_t sample = 0, rows_taken = 0, longest = 0; sample < rows.size(); ++sample) {
      const ConversationTokens conversation = samples_.data().conversation(rows[sample]);
      for (std::size_t index = 0; index < conversation.sequences(); ++index) {
        const std::span<const FlaggedToken> tokens = conversation.sequence(index);
        const std::size_t needed = tokens.size() - 1;
        const MicroBatch last = micro_batches_.back();
        const bool is_full = rows_taken + needed > limits_.tokens_at_once ||
                             sample - last.samples.begin >= limits_.groups_at_once ||
                             !fit_when_padded(last.sequences.size() + 1, std::max(longest, needed));
        if (rows_taken > 0 && is_full) {
          micro_batches_.push_back({{sample, sample},
                                    {last.losses.end, last.losses.end},
                                    0,
                                    {sequences_.size(), sequences_.size()},
                                    index > 0});
          rows_taken = longest = 0;
        }
        rows_taken += needed;
        longest = std::max(longest, needed);
        sequences_.push_back({tokens, conversation.bounds[index]});
        MicroBatch& current = micro_batches_.back();
        current.samples.end = sample + 1;
        current.losses.end += count_trained(tokens);
        current.tokens += tokens.size();
        current.sequences.end = sequences_.size();
      }
    }
    return micro_batches_;
  }

  const InputBatch& load(const MicroBatch& micro_batch, const BatchAugmentation& batch_augmentation) override {
    batch_.clear();
    for (const auto& [tokens, place] : slice(std::span(sequences_), micro_batch.sequences)) {
      const std::size_t first = batch_.tokens.size();
      for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
        batch_.tokens.push_back(tokens[at].id);
        if (!tokens[at + 1].is_trained) continue;
        batch_.scored_rows.push_back(static_cast<std::int32_t>(first + at));
        batch_.next_tokens.push_back(tokens[at + 1].id);
      }
      batch_.segments.push_back(
          {{first, batch_.tokens.size()}, {tokens.size() - 1}, mix_bits(batch_augmentation.shard) + place});
    }
    if (multiple_ > 1) pad();
    return batch_.upload();
  }

 private:
  struct Sequence {
    std::span<const FlaggedToken> tokens;
    std::uint64_t place;  ///< Of its first token, in the data.
  };

  std::size_t padded(std::size_t rows) const { return std::min(padded_length(rows, multiple_), max_rows_); }

  bool fit_when_padded(std::size_t sequences, std::size_t longest) const {
    return multiple_ == 1 || padded_length(sequences, 1) * padded(longest) <= kMaxPaddedRowsPerToken * max_rows_;
  }

  void pad() {
    std::size_t longest = 1;
    for (const Segment& segment : batch_.segments) longest = std::max(longest, segment.tokens.size());
    batch_.pad(padded(batch_.tokens.size()), padded_length(batch_.segments.size(), 1), padded(longest));
    batch_.scored_rows.resize(padded(batch_.scored_rows.size()));
    batch_.next_tokens.resize(batch_.scored_rows.size(), kIgnoredClass);
  }

  const Samples& samples_;
  FeederLimits limits_;
  std::size_t multiple_;
  std::size_t max_rows_;
  std::vector<Sequence> sequences_;
  std::vector<MicroBatch> micro_batches_;
  PackedBatch batch_;
};

}  // namespace

std::unique_ptr<Feeder> make_packing_feeder(const Network& network, const Samples& samples, const FeederLimits& limits,
                                            Backend& backend, MemoryBudget& memory) {
  auto feeder = std::make_unique<PackingFeeder>(network, samples, limits, backend);
  memory.reserve(
      static_cast<double>((network.inputs().size() * feeder->max_rows() + feeder->max_losses()) * sizeof(float)),
      fmt::format("the tokens of {}", format_count(limits.samples, "conversation")));
  return feeder;
}

// The last token is only predicted.
std::size_t rows_of_longest_sequence(const Samples& samples) {
  return std::max<std::size_t>(samples.lengths().longest_sequence, 2) - 1;
}

}  // namespace lockstep
