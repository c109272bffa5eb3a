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
  explicit MpiReducer(Activity& activity) : activity_(activity) {}

  /// Blocks.
  void all_reduce(const Reduction& reduction, MPI_Comm communicator);

 private:
  MPI_Op operation_for(DataType type, ReduceOp op);

  Activity& activity_;
  std::map<std::pair<DataType, ReduceOp>, MpiOperation> own_operations_;
};

}  // namespace lockstep
