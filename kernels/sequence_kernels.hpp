#pragma once

// The GPU's embeddings and rotary positions.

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

}  // namespace lockstep
