#pragma once

#include <map>
#include <utility>

#include "cluster/activity.hpp"
#include "cluster/mpi.hpp"
#include "comm/reduction.hpp"

namespace lockstep {

/// MPI_Allreduce at any length, and on the 16-bit floats that MPI lacks.
class MpiReducer {
 public:
  /// Each piece renews the deadline, so a long reduction on a slow link is not taken for a stuck one.
  static constexpr std::size_t kPieceBytes = std::size_t{8} << 20;

  explicit MpiReducer(Activity& activity) : activity_(activity) {}

  /// Blocks.
  void all_reduce(const Reduction& reduction, MPI_Comm communicator);

 private:
  MPI_Op operation_for(DataType type, ReduceOp op);

  Activity& activity_;
  std::map<std::pair<DataType, ReduceOp>, MpiOperation> own_operations_;
};

}  // namespace lockstep
