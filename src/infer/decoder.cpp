#include "infer/decoder.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::size_t kTokensAtOnce = 128;

}  // namespace

Decoder::Decoder(const LanguageModel& model)
    : model_(model.model()),
      engine_(model_.engine()),
      positions_(model.positions()),
      workspace_(model_.network(), evaluation_instructions(model_.network()), engine_.backend(), kTokensAtOnce,
                 engine_.backend_memory()),
      batch_(model_.network(), engine_.backend(), kTokensAtOnce) {}

// Cached keys depend on all earlier tokens, so a full KV cache is recomputed from a later start. Keeping only the
// last half of the text makes that rare.
void Decoder::rewind(const Request& request) const {
  SequenceCache& cache = *request.cache;
  const std::size_t size = request.text.size();
  if (size <= positions_) {
    cache.skipped = 0;
  } else if (size <= cache.skipped || size - cache.skipped > positions_) {
    cache.skipped = size - (cache.tokens.empty() ? positions_ : ceil_div(positions_, 2));
  }
  const std::span<const TokenId> reusable = slice(request.text, {cache.skipped, size - 1});
  cache.tokens.erase(std::ranges::mismatch(cache.tokens, reusable).in1, cache.tokens.end());
}

// The KV cache grows by doubling, since one for all of a model's positions may be larger than the model.
void Decoder::make_room(SequenceCache& cache, std::size_t positions) const {
  constexpr std::size_t kPositionsToSpare = 64;
  if (positions <= cache.capacity) return;
  const Network& network = model_.network();
  const std::size_t capacity = std::min(std::max(positions + kPositionsToSpare, 2 * cache.capacity), positions_);
  const std::size_t position_bytes = network.cache_floats() * sizeof(float);
  engine_.backend_memory().reserve(static_cast<double>((capacity - cache.capacity) * position_bytes), "the KV cache");
  Buffer larger = engine_.backend().allocate(capacity * position_bytes);
  for (std::size_t before = 0; const std::size_t width : network.cache_widths()) {
    const ConstMatrix kept{cache.memory.floats().data() + before * cache.capacity, cache.tokens.size(), width};
    engine_.backend().run(
        op::Add{kept, {}, Fused::nothing, {larger.floats().data() + before * capacity, kept.rows, width}});
    before += width;
  }
  engine_.wait(engine_.backend().fence());
  cache.memory = std::move(larger);
  cache.capacity = capacity;
}

std::vector<float> Decoder::logits_after(std::span<const Request> requests) {
  std::vector<float> logits;
  for (const Request& request : requests) {
    rewind(request);
    SequenceCache& cache = *request.cache;
    make_room(cache, request.text.size() - cache.skipped);
    for (std::span<const TokenId> rest = request.text.subspan(cache.skipped + cache.tokens.size()); !rest.empty();) {
      const std::size_t first = batch_.tokens.size();
      const std::span<const TokenId> tokens = rest.first(std::min(rest.size(), kTokensAtOnce - first));
      rest = rest.subspan(tokens.size());
      batch_.segments.push_back({{first, first + tokens.size()},
                                 {tokens.size(), cache.tokens.size()},
                                 {},
                                 {cache.memory.floats().data(), cache.capacity}});
      for (std::vector<TokenId>* const list : {&batch_.tokens, &cache.tokens})
        list->insert(list->end(), tokens.begin(), tokens.end());
      if (rest.empty()) batch_.scored_rows.push_back(static_cast<std::int32_t>(batch_.tokens.size() - 1));
      if (batch_.tokens.size() == kTokensAtOnce) run_batch(logits);
    }
  }
  if (!batch_.tokens.empty()) run_batch(logits);
  return logits;
}

void Decoder::run_batch(std::vector<float>& logits) {
  engine_.computing("generating");
  PassListener nobody;
  const ConstMatrix result =
      workspace_.forward({engine_.backend(), model_.parameters()}, batch_.upload(), nullptr, nobody);
  engine_.read(result.values(),
               [&](std::span<const float> piece) { logits.insert(logits.end(), piece.begin(), piece.end()); });
  batch_.clear();
}

}  // namespace lockstep
