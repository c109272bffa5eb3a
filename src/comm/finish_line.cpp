#include "comm/finish_line.hpp"

#include <algorithm>

namespace lockstep {

FinishLine::FinishLine(Runtime& runtime) : runtime_(runtime), numbers_(runtime.size()), arrived_(runtime.size()) {
  runtime.checked("setting up the finish line", 0, [&] { world_ = duplicate(runtime.world()); });
}

// MPI keeps the order of a pair's messages, so none is taken for that of another round.
void FinishLine::listen() {
  if (!requests_.empty()) return;
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    if (rank == runtime_.rank()) continue;
    check_mpi(MPI_Irecv(&numbers_[rank], 1, MPI_UINT64_T, rank, 0, world_.get(), &requests_.emplace_back()),
              "MPI_Irecv");
  }
}

// Open MPI takes in new messages only during a test that finds none complete, and reports them in the next test.
// So this polls until two tests in a row have found nothing.
std::size_t FinishLine::arrivals() {
  runtime_.finish_background_work();
  listen();
  for (int in_vain = 0; in_vain != 2;) {
    int count = 0;
    check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, arrived_.data(),
                           MPI_STATUSES_IGNORE),
              "MPI_Testsome");
    in_vain = count > 0 ? 0 : in_vain + 1;
  }
  return std::ranges::count(requests_, MPI_REQUEST_NULL);
}

std::span<const std::uint64_t> FinishLine::cross(std::uint64_t number, std::string_view label) {
  std::uint64_t& own = numbers_[runtime_.rank()] = number;
  runtime_.blocking(label, sizeof number, [&] {
    listen();
    for (int rank = 0; rank < runtime_.size(); ++rank) {
      if (rank == runtime_.rank()) continue;
      check_mpi(MPI_Isend(&own, 1, MPI_UINT64_T, rank, 0, world_.get(), &requests_.emplace_back()), "MPI_Isend");
    }
    check_mpi(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
  });
  requests_.clear();
  return numbers_;
}

}  // namespace lockstep
