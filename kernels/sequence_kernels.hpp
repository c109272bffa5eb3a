#pragma once

// The GPU's embeddings and rotary positions, and what stands between the matmuls of plain attention.

#include "kernels/dropout.hpp"
#include "kernels/sequences.hpp"
#include "kernels/shared_row.hpp"

namespace lockstep {

struct EmbedKernel : ThreadPerItem {
  op::Lookup lookup;
  In table;
  std::size_t columns;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    const std::size_t entry = lookup.entry(at.row);
    if (entry != op::Lookup::kNoEntry) output.store(at.in_matrix, table.load(at.in_row + entry * columns));
  }
};

/// Tokens that take the same row of a table form a chain, along which one thread sums: atomics have no fixed order.
/// Each run of tokens has chains of its own, so that linking takes linear time. Tokens count from 1, and 0 is none.
struct TokenChains {
  static constexpr std::size_t kRunTokens = 1024;

  op::Lookup lookup;
  std::size_t first_row;
  std::size_t tokens;
  std::uint32_t* next;   ///< For each token.
  std::uint32_t* heads;  ///< [the table's rows x runs]. It starts as zeros.

  LOCKSTEP_HOST_DEVICE std::size_t runs() const { return (tokens + kRunTokens - 1) / kRunTokens; }
  LOCKSTEP_HOST_DEVICE std::size_t entry(std::size_t index) const { return lookup.entry(first_row + index); }
};

/// An item is a token.
struct LinkTokensKernel : WarpPerItem, TokenChains {
  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const std::size_t own = entry(index);
    if (own == op::Lookup::kNoEntry) return;
    const std::size_t run = index / kRunTokens;
    const auto first_alike = [&](std::size_t begin, std::size_t end) {
      const auto smaller = [](float left, float right) { return fminf(left, right); };
      const float found = group.fold(end - begin, INFINITY, smaller, [&](std::size_t at) {
        return entry(begin + at) == own ? static_cast<float>(at) : INFINITY;
      });
      return found == INFINITY ? 0 : static_cast<std::uint32_t>(begin + 1) + static_cast<std::uint32_t>(found);
    };
    store_once(group, next + index, first_alike(index + 1, run + 1 < runs() ? (run + 1) * kRunTokens : tokens));
    if (first_alike(run * kRunTokens, index) == 0)
      store_once(group, heads + own * runs() + run, static_cast<std::uint32_t>(index + 1));
  }
};

/// An item is a pack of a token's gradient. That of the first token in a row's chains adds up all of them.
struct EmbeddingGradientKernel : ThreadPerItem, TokenChains {
  In output_gradient;
  std::size_t columns;
  Out table_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    const std::size_t own = entry(at.row);
    if (own == op::Lookup::kNoEntry) return;
    const std::uint32_t* const own_heads = heads + own * runs();
    std::size_t run = 0;
    while (own_heads[run] == 0) ++run;
    if (own_heads[run] != at.row + 1) return;
    Pack sum = table_gradient.load(at.in_row + own * columns);
    for (; run < runs(); ++run) {
      for (std::size_t token = own_heads[run]; token != 0; token = next[token - 1])
        sum = sum + output_gradient.load(at.in_row + (first_row + token - 1) * columns);
    }
    table_gradient.store(at.in_row + own * columns, sum);
  }
};

/// An item is one value of `other`.
struct SwapColumnsKernel : ThreadPerItem {
  Out matrix;
  std::size_t columns;
  const std::int32_t* chosen;
  std::size_t chosen_count;
  Out other;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const std::size_t place = item / chosen_count * columns + static_cast<std::size_t>(chosen[item % chosen_count]);
    const float value = In(matrix)[place];
    matrix.set(place, In(other)[item]);
    other.set(item, value);
  }
};

/// An item is a pack of the first half of one token's head, and its like in the second.
struct RotateKernel : ThreadPerItem {
  In input;
  op::Sequences sequences;
  const float* frequencies;
  std::size_t half;
  std::size_t heads;
  Out output;

  PackAccess access() const { return access_for(half, {input, output}, {frequencies}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, half);
    const Pack angles = packs.load(frequencies, at.in_row) * static_cast<float>(sequences.position(at.row / heads));
    const Pack cosines = make_pack([&](unsigned i) { return std::cos(angles[i]); });
    const Pack sines = make_pack([&](unsigned i) { return std::sin(angles[i]); });
    const PackPlace place = at.in_row + 2 * at.row * half;
    const Pack low = packs.load(input, place);
    const Pack high = packs.load(input, place + half);
    packs.store(output, place, low * cosines - high * sines);
    packs.store(output, place + half, high * cosines + low * sines);
  }
};

/// Copies sequences that lie end to end into [count x length] rows, with zeros behind each. An item is a pack of those.
struct PadSequencesKernel : ThreadPerItem {
  op::Sequences sequences;
  In packed;
  std::size_t packed_stride;
  std::size_t columns;
  Out padded;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    const std::int32_t* const start = sequences.starts + at.row / sequences.length;
    const std::size_t row = static_cast<std::size_t>(start[0]) + at.row % sequences.length;
    padded.store(at.in_matrix,
                 row < static_cast<std::size_t>(start[1]) ? packed.load(at.in_row + row * packed_stride) : Pack{});
  }
};

/// Copies them back. The rows that are in no sequence get zeros. An item is a pack of a packed row.
struct UnpadSequencesKernel : ThreadPerItem {
  op::Sequences sequences;
  In padded;
  std::size_t columns;
  Out packed;
  std::size_t packed_stride;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    const std::int32_t place = sequences.places[at.row];
    packed.store(at.in_row + at.row * packed_stride,
                 place < 0 ? Pack{} : padded.load(at.in_row + static_cast<std::size_t>(place) * columns));
  }
};

/// Relates a matrix with a row for each token to [samples x heads x padded_length x padded_width], in which each head
/// is a matrix for a batched matmul. Each `group` heads of that are one head of this.
struct HeadLayout {
  std::size_t length;
  std::size_t row_stride;
  std::size_t heads;
  std::size_t group;
  std::size_t width;
  std::size_t padded_length;
  std::size_t padded_width;
};

struct SplitHeadsKernel : ThreadPerItem {
  HeadLayout layout;
  In tokens;
  Out heads;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, layout.padded_width);
    const std::size_t position = at.row % layout.padded_length;
    const std::size_t matrix = at.row / layout.padded_length;
    const std::size_t start = (matrix / layout.heads * layout.length + position) * layout.row_stride +
                              matrix % layout.heads / layout.group * layout.width;
    heads.store(at.in_matrix, tokens.load(at.in_row.before(position < layout.length ? layout.width : 0) + start));
  }
};

/// Adds up the heads of a group. An item is a pack of one token's head.
struct MergeHeadsKernel : ThreadPerItem {
  HeadLayout layout;
  In heads;
  Out tokens;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, layout.width);
    const std::size_t groups = layout.heads / layout.group;
    const std::size_t token = at.row / groups;
    const std::size_t first = token / layout.length * layout.heads + at.row % groups * layout.group;
    Pack sum{};
    for (std::size_t matrix = first; matrix < first + layout.group; ++matrix) {
      sum = sum + heads.load(at.in_row + (matrix * layout.padded_length + token % layout.length) * layout.padded_width);
    }
    tokens.store(at.in_row + (token * layout.row_stride + at.row % groups * layout.width), sum);
  }
};

/// Copies the new tokens' keys, or their values, into the cache.
struct CacheKernel : ThreadPerItem {
  In tokens;
  std::size_t row_stride;
  std::size_t columns;
  Out cache;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    cache.store(at.in_row + 2 * at.row * columns, tokens.load(at.in_row + at.row * row_stride));
  }
};

/// The scores of some queries of every head: [samples x heads x queries x keys]. An item is one of its rows.
struct ScoreBlock {
  op::Sequences sequences;
  std::size_t heads;
  std::size_t first_query;
  std::size_t queries;
  std::size_t keys;
  float scale;
  std::size_t window;
  bool is_causal;
  const DropoutMask* mask;

  /// Among all of [samples x heads x length].
  LOCKSTEP_HOST_DEVICE std::size_t query(std::size_t item) const {
    return item / queries * sequences.length + first_query + item % queries;
  }

  LOCKSTEP_HOST_DEVICE std::size_t keys_seen(std::size_t item) const {
    return is_causal ? sequences.first_position + first_query + item % queries + 1 : sequences.length;
  }

  LOCKSTEP_HOST_DEVICE std::size_t first_key_seen(std::size_t item) const {
    return op::first_in_window(keys_seen(item) - 1, window);
  }

  /// Zero for the keys that come later, or before the window.
  LOCKSTEP_HOST_DEVICE Pack probabilities(std::size_t item, PackPlace at, In scores, float logsumexp) const {
    const PackPlace seen = at.before(keys_seen(item));
    const Pack values = scores.load(seen + item * keys);
    const std::size_t first = first_key_seen(item);
    return make_pack([&](unsigned i) {
      return i < seen.count && at.first + i >= first ? std::exp(scale * values[i] - logsumexp) : 0.0F;
    });
  }

  LOCKSTEP_HOST_DEVICE Pack drop(std::size_t item, PackPlace at, const Pack& values) const {
    const DropoutMask own = *mask;
    if (own.rate == 0) return values;
    const std::size_t start = query(item) * sequences.length + at.first;
    const std::size_t in_sample = heads * sequences.length * sequences.length;
    return values * make_pack([&](unsigned i) { return own.factor(start + i, in_sample); });
  }
};

struct AttentionSoftmaxKernel : WarpPerItem {
  ScoreBlock block;
  In scores;
  Out weights;
  float* logsumexps;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const SharedRow<Group> seen{group, item * block.keys, block.keys_seen(item)};
    const float largest = block.scale * seen.largest(scores, block.first_key_seen(item));
    const float logsumexp =
        largest + std::log(seen.sum([&](PackPlace at) { return block.probabilities(item, at, scores, largest); }));
    store_once(group, logsumexps + block.query(item), logsumexp);
    SharedRow<Group>{group, seen.start, block.keys}.store(
        weights, [&](PackPlace at) { return block.drop(item, at, block.probabilities(item, at, scores, logsumexp)); });
  }
};

/// Works the weights out again, and turns their gradient into that of the scores.
struct AttentionSoftmaxGradientKernel : WarpPerItem {
  ScoreBlock block;
  In scores;
  const float* logsumexps;
  In weight_gradients;
  Out weights;
  Out score_gradients;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const SharedRow<Group> seen{group, item * block.keys, block.keys_seen(item)};
    const SharedRow<Group> all{group, seen.start, block.keys};
    const float logsumexp = logsumexps[block.query(item)];
    const auto probabilities = [&](PackPlace at) { return block.probabilities(item, at, scores, logsumexp); };
    const auto gradients = [&](PackPlace at) {
      return block.drop(item, at, seen.load(weight_gradients, at.before(seen.columns)));
    };
    const float mean = seen.sum([&](PackPlace at) { return probabilities(at) * gradients(at); });
    all.store(weights, [&](PackPlace at) { return block.drop(item, at, probabilities(at)); });
    all.store(score_gradients, [&](PackPlace at) {
      return probabilities(at) * (gradients(at) - make_pack([&](unsigned) { return mean; })) * block.scale;
    });
  }
};

}  // namespace lockstep
