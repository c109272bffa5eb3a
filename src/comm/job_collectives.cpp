// Job's collectives on the caller's own values.

#include <algorithm>
#include <limits>

#include "cluster/runtime.hpp"
#include "comm/mpi_reducer.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

DataType type_of(Job::Element element) {
  if (element.is_real) return element.bytes == 4 ? DataType::float32 : DataType::float64;
  if (element.bytes == 1) return element.is_signed ? DataType::int8 : DataType::uint8;
  if (element.bytes == 4) return element.is_signed ? DataType::int32 : DataType::uint32;
  return element.is_signed ? DataType::int64 : DataType::uint64;
}

}  // namespace

void Job::all_reduce_elements(void* values, std::size_t count, Element element, ReduceOp op, std::string_view label) {
  const Reduction reduction{values, values, count, type_of(element), op};
  const int detail = static_cast<int>(reduction.type) * int{kReduceOpNames.size()} + static_cast<int>(op);
  runtime_->checked(label, reduction.bytes(), {Signature::Kind::all_reduce, detail},
                    [&] { MpiReducer(runtime_->activity()).all_reduce(reduction, runtime_->world()); });
}

void Job::all_gather_bytes(std::span<const std::byte> own, std::span<std::byte> all, std::string_view label) {
  if (all.size() != own.size() * size()) {
    throw_error(FailureKind::internal, "'{}' gathers {} bytes from each of {} ranks into {}", label, own.size(), size(),
                all.size());
  }
  if (own.size() > std::numeric_limits<int>::max()) refuse("'{}' gathers more than the limit of 2 GiB a rank", label);
  runtime_->checked(label, own.size(), {Signature::Kind::all_gather}, [&] {
    const auto count = static_cast<int>(own.size());
    // The caller's part may already be in its place.
    std::byte* const place = all.data() + own.size() * rank();
    if (place != own.data()) std::ranges::copy(own, place);
    check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all.data(), count, MPI_BYTE, runtime_->world()),
              "MPI_Allgather");
  });
}

}  // namespace lockstep
