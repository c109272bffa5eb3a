#pragma once

#include <deque>
#include <vector>

#include "cluster/runtime.hpp"
#include "exchange/placement.hpp"

namespace lockstep {

/// Sums the gradients of a network's sparse tensors, on the host. Ranks send only the rows that their samples touch.
/// There is an addend for each rank, or for each of a batch's `pieces` if those are given. All ranks add them in order,
/// and so get the same bits.
class SparseReducer {
 public:
  SparseReducer(const PlacementParts& parts, std::size_t pieces);

  /// The addends' sizes travel with the step's sums, which saves a message.
  std::size_t count_floats() const { return kCountDigits * tensors_.size() * addends_.chunks(); }

  /// Gives each of this rank's `batch_shards` an addend.
  void assign_shards(const Partition& partition, std::span<BatchShard> batch_shards);

  void offer_counts(std::span<float> counts);

  /// Takes the sum of all ranks' counts, and adds the squares of the total to `squares`.
  void reduce(std::span<const float> counts, float& squares);

  std::span<SparseGradient> total() { return own_.front(); }

 private:
  // A count travels as digits that floats hold exactly.
  static constexpr std::size_t kCountDigits = 2;
  static constexpr std::size_t kCountBase = 1 << 16;

  std::size_t place_of_count(std::size_t addend, std::size_t tensor) const {
    return kCountDigits * (addend * tensors_.size() + tensor);
  }
  std::size_t row_count(std::span<const float> counts, std::size_t addend, std::size_t tensor) const;
  void gather(std::span<const float> counts);
  void add_gathered(std::span<const float> counts);

  Runtime& runtime_;
  Backend& backend_;
  Communicator world_;
  std::span<const SparseTensor> tensors_;
  bool has_pieces_;
  Partition addends_;
  std::deque<std::vector<SparseGradient>> own_;  ///< This rank's addends. The first ends as the total.
  std::vector<int> words_;                       ///< In each rank's part of `gathered_`.
  std::vector<int> starts_;
  std::vector<float> gathered_;
};

}  // namespace lockstep
