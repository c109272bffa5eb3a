#include "comm/mpi_reducer.hpp"

#include <algorithm>

namespace lockstep {
namespace {

MPI_Datatype mpi_type(DataType type) {
  const std::array<MPI_Datatype, kDataTypeNames.size()> types{MPI_INT8_T,  MPI_UINT8_T,  MPI_INT32_T,  MPI_UINT32_T,
                                                              MPI_INT64_T, MPI_UINT64_T, MPI_UINT16_T, MPI_FLOAT,
                                                              MPI_DOUBLE,  MPI_UINT16_T};
  return types[static_cast<std::size_t>(type)];
}

template <DataType Type, ReduceOp Op>
void combine_for_mpi(void* in, void* in_out, int* count, MPI_Datatype*) {  // NOLINT(readability-non-const-parameter)
  combine(Type, Op, in, in_out, in_out, *count);
}

template <DataType Type>
MPI_User_function* user_function(ReduceOp op) {
  constexpr std::array kFunctions{combine_for_mpi<Type, ReduceOp::sum>, combine_for_mpi<Type, ReduceOp::prod>,
                                  combine_for_mpi<Type, ReduceOp::max>, combine_for_mpi<Type, ReduceOp::min>,
                                  combine_for_mpi<Type, ReduceOp::avg>};
  return kFunctions[static_cast<std::size_t>(op)];
}

}  // namespace

MPI_Op MpiReducer::operation_for(DataType type, ReduceOp op) {
  if (type != DataType::float16 && type != DataType::bfloat16) {
    const std::array<MPI_Op, kReduceOpNames.size()> operations{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN, MPI_SUM};
    return operations[static_cast<std::size_t>(op)];
  }
  const auto [entry, is_new] = own_operations_.try_emplace({type, op});
  if (is_new) {
    MPI_User_function* const function =
        type == DataType::float16 ? user_function<DataType::float16>(op) : user_function<DataType::bfloat16>(op);
    MPI_Op created = MPI_OP_NULL;
    check_mpi(MPI_Op_create(function, /*commute=*/1, &created), "MPI_Op_create");
    entry->second = MpiOperation(created);
  }
  return entry->second.get();
}

void MpiReducer::all_reduce(const Reduction& reduction, MPI_Comm communicator) {
  MPI_Op operation = operation_for(reduction.type, reduction.op);
  for (std::size_t done = 0; done < reduction.bytes(); done += kPieceBytes) {
    const auto count = static_cast<int>(std::min(kPieceBytes, reduction.bytes() - done) / size_of(reduction.type));
    const void* const source =
        reduction.source == reduction.target ? MPI_IN_PLACE : static_cast<const std::byte*>(reduction.source) + done;
    check_mpi(MPI_Allreduce(source, static_cast<std::byte*>(reduction.target) + done, count, mpi_type(reduction.type),
                            operation, communicator),
              "MPI_Allreduce");
    activity_.advance();
  }
  complete_reduction(reduction.type, reduction.op, reduction.target, reduction.count, size_of(communicator));
}

}  // namespace lockstep
