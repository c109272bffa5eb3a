#pragma once

// The GPU's embeddings and rotary positions, and what stands between the matmuls of plain attention.

#include "kernels/dropout.hpp"
#include "kernels/sequences.hpp"
#include "kernels/warp_row.hpp"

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
struct TokenLink {
  std::uint32_t next;  ///< The count of tokens, at the chain's end.
  bool is_first;
};

/// An item is a token. A float holds its number exactly up to `kMaxTokens`.
struct LinkTokensKernel : WarpPerItem {
  static constexpr std::size_t kMaxTokens = std::size_t{1} << 16;

  op::Lookup lookup;
  std::size_t first;
  std::size_t count;
  TokenLink* links;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t token) const {
    const std::size_t entry = lookup.entry(first + token);
    const auto nearest = [&](std::size_t begin, std::size_t end) {
      const auto smaller = [](float left, float right) { return fminf(left, right); };
      return static_cast<std::uint32_t>(warp.fold(end - begin, static_cast<float>(count), smaller, [&](std::size_t at) {
        return static_cast<float>(lookup.entry(first + begin + at) == entry ? begin + at : count);
      }));
    };
    store_once(warp, links + token, TokenLink{nearest(token + 1, count), nearest(0, token) == count});
  }
};

/// Adds the gradients of the linked tokens.
struct EmbeddingGradientKernel : ThreadPerItem {
  op::Lookup lookup;
  std::size_t first;
  std::size_t count;
  const TokenLink* links;
  In output_gradient;
  std::size_t columns;
  Out table_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    if (!links[at.row].is_first || lookup.entry(first + at.row) == op::Lookup::kNoEntry) return;
    const PackPlace entry = at.in_row + lookup.entry(first + at.row) * columns;
    Pack sum = table_gradient.load(entry);
    for (std::size_t token = at.row; token < count; token = links[token].next) {
      sum = sum + output_gradient.load(at.in_row + (first + token) * columns);
    }
    table_gradient.store(entry, sum);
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
    const float value = In{matrix.data, matrix.storage}[place];
    matrix.set(place, In{other.data, other.storage}[item]);
    other.set(item, value);
  }
};

/// An item is a pack of the first half of one token's head, and its like in the second.
struct RotateKernel : ThreadPerItem {
  In input;
  op::Sequences sequences;
  In frequencies;
  std::size_t half;
  std::size_t heads;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, half);
    const Pack angles = frequencies.load(at.in_row) * static_cast<float>(sequences.position(at.row / heads));
    const Pack cosines = make_pack([&](unsigned i) { return std::cos(angles[i]); });
    const Pack sines = make_pack([&](unsigned i) { return std::sin(angles[i]); });
    const PackPlace place = at.in_row + 2 * at.row * half;
    const Pack low = input.load(place);
    const Pack high = input.load(place + half);
    output.store(place, low * cosines - high * sines);
    output.store(place + half, high * cosines + low * sines);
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
  const DropoutMask* mask;

  /// Among all of [samples x heads x length].
  LOCKSTEP_HOST_DEVICE std::size_t query(std::size_t item) const {
    return item / queries * sequences.length + first_query + item % queries;
  }

  LOCKSTEP_HOST_DEVICE std::size_t keys_seen(std::size_t item) const {
    return sequences.first_position + first_query + item % queries + 1;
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

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t item) const {
    const WarpRow<Warp> seen{warp, item * block.keys, block.keys_seen(item)};
    const float largest = block.scale * seen.largest(scores, block.first_key_seen(item));
    const float logsumexp =
        largest + std::log(seen.sum([&](PackPlace at) { return block.probabilities(item, at, scores, largest); }));
    store_once(warp, logsumexps + block.query(item), logsumexp);
    WarpRow<Warp>{warp, seen.start, block.keys}.store(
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

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t item) const {
    const WarpRow<Warp> seen{warp, item * block.keys, block.keys_seen(item)};
    const WarpRow<Warp> all{warp, seen.start, block.keys};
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
