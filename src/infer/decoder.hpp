#pragma once

#include <span>
#include <vector>

#include "engine/packed_batch.hpp"
#include "infer/language_model.hpp"

namespace lockstep {

/// The KV cache of one sequence.
struct SequenceCache {
  Buffer memory;
  std::size_t capacity = 0;     ///< In positions.
  std::size_t skipped = 0;      ///< The text's first tokens, for which the model has no positions left.
  std::vector<TokenId> tokens;  ///< Those after them that the memory holds.
};

/// Gives the logits that follow texts, several at a time, on this rank alone.
class Decoder {
 public:
  struct Request {
    std::span<const TokenId> text;  ///< Not empty.
    SequenceCache* cache;           ///< It is used as far as it agrees with the text.
  };

  explicit Decoder(const LanguageModel& model);

  /// A row of the vocabulary's size for each request.
  std::vector<float> logits_after(std::span<const Request> requests);

 private:
  void rewind(const Request& request) const;
  void make_room(SequenceCache& cache, std::size_t positions) const;
  void run_batch(std::vector<float>& logits);

  const Model& model_;
  Engine& engine_;
  std::size_t positions_;
  Workspace workspace_;
  PackedBatch batch_;
};

}  // namespace lockstep
