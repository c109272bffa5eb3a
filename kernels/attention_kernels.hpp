#pragma once

// The GPU's kernels around the matmuls of attention: padding, heads, the KV cache and the softmax.

#include "kernels/dropout.hpp"
#include "kernels/sequences.hpp"
#include "kernels/shared_row.hpp"

namespace lockstep {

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
