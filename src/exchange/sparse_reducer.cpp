#include "exchange/sparse_reducer.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

SparseReducer::SparseReducer(const PlacementParts& parts, std::size_t pieces)
    : runtime_(parts.job.runtime()),
      backend_(parts.backend),
      tensors_(parts.network.sparse_tensors()),
      has_pieces_(pieces > 0),
      addends_(Partition::even(has_pieces_ ? pieces : runtime_.size(), runtime_.size())),
      words_(runtime_.size()),
      starts_(runtime_.size()) {
  runtime_.checked("setting up the sparse exchange", 0, [&] { world_ = duplicate(runtime_.world()); });
  own_.emplace_back(tensors_.begin(), tensors_.end());
}

void SparseReducer::assign_shards(const Partition& partition, std::span<BatchShard> batch_shards) {
  if (has_pieces_) addends_ = partition;
  while (own_.size() < batch_shards.size()) own_.emplace_back(tensors_.begin(), tensors_.end());
  for (auto addend = own_.begin(); BatchShard& shard : batch_shards) shard.sparse_gradients = *addend++;
}

void SparseReducer::offer_counts(std::span<float> counts) {
  std::ranges::fill(counts, 0.0F);
  const Range own = addends_.of(runtime_.rank());
  for (std::size_t addend = own.begin; addend < own.end; ++addend) {
    for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      const std::size_t count = own_[addend - own.begin][tensor].rows().size();
      const std::size_t high = count / kCountBase;
      counts[place_of_count(addend, tensor)] = static_cast<float>(high);
      counts[place_of_count(addend, tensor) + 1] = static_cast<float>(count % kCountBase);
    }
  }
}

std::size_t SparseReducer::row_count(std::span<const float> counts, std::size_t addend, std::size_t tensor) const {
  const std::span<const float> digits = counts.subspan(place_of_count(addend, tensor));
  return static_cast<std::size_t>(digits[0]) * kCountBase + static_cast<std::size_t>(digits[1]);
}

void SparseReducer::reduce(std::span<const float> counts, float& squares) {
  if (addends_.chunks() > 1 || runtime_.size() > 1) {
    gather(counts);
    add_gathered(counts);
  }
  for (const SparseGradient& gradient : total()) {
    float own_squares = 0;
    backend_.run(op::SumOfSquares{gradient.values(), &own_squares});
    squares += own_squares;
  }
}

// For each tensor, an addend's part of `gathered_` has the bits of its rows' numbers, and then their values.
void SparseReducer::gather(std::span<const float> counts) {
  std::size_t words = 0;
  for (std::size_t rank = 0; rank < words_.size(); ++rank) {
    starts_[rank] = static_cast<int>(words);
    for (std::size_t addend = addends_.of(rank).begin; addend < addends_.of(rank).end; ++addend) {
      for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor)
        words += row_count(counts, addend, tensor) * (1 + tensors_[tensor].width);
    }
    if (constexpr std::size_t kMax = std::numeric_limits<int>::max(); words > kMax)
      refuse("a batch's sparse gradients are past the limit of {}; lower --batch-size", format_count(kMax, "number"));
    words_[rank] = static_cast<int>(words) - starts_[rank];
  }
  gathered_.resize(words);
  const auto as_float = [](std::uint32_t row) { return std::bit_cast<float>(row); };
  auto next = gathered_.begin() + starts_[runtime_.rank()];
  for (std::size_t addend = 0; addend < addends_.of(runtime_.rank()).size(); ++addend) {
    for (const SparseGradient& gradient : own_[addend])
      next = std::ranges::copy(gradient.values(), std::ranges::transform(gradient.rows(), next, as_float).out).out;
  }
  runtime_.blocking("all-gather of the sparse gradients", gathered_.size() * sizeof(float), [&] {
    check_mpi(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_UINT32_T, gathered_.data(), words_.data(), starts_.data(),
                             MPI_UINT32_T, world_.get()),
              "MPI_Allgatherv");
  });
}

void SparseReducer::add_gathered(std::span<const float> counts) {
  for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    std::size_t rows = 0;
    for (std::size_t addend = 0; addend < addends_.chunks(); ++addend) rows += row_count(counts, addend, tensor);
    total()[tensor].clear();
    total()[tensor].make_room(rows);
  }
  const float* part = gathered_.data();
  for (std::size_t addend = 0; addend < addends_.chunks(); ++addend) {
    for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      const std::size_t count = row_count(counts, addend, tensor);
      const std::size_t width = tensors_[tensor].width;
      for (std::size_t i = 0; i < count; ++i)
        total()[tensor].add(std::bit_cast<std::uint32_t>(part[i]), 1, part + count + i * width);
      part += count * (1 + width);
    }
  }
}

}  // namespace lockstep
