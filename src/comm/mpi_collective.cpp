#include "comm/mpi_collective.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <vector>

#include "cluster/runtime.hpp"
#include "comm/mpi_reducer.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPieceFloats = MpiReducer::kPieceBytes / sizeof(float);

/// Sums that do not block, a piece at a time and in order. MPI moves them only while it is asked about them.
class SumQueue final : public WorkQueue {
 public:
  SumQueue(Runtime& runtime, MPI_Comm communicator) : runtime_(runtime), communicator_(communicator) {
    runtime.finish_before_collectives(this, [this] { runtime_.wait({this, done_ + pieces_.size()}); });
  }
  SumQueue(const SumQueue&) = delete;
  SumQueue& operator=(const SumQueue&) = delete;
  ~SumQueue() override { runtime_.finish_before_collectives(this, {}); }

  Request add(std::span<float> values) {
    for_each_run(values.size(), kPieceFloats, [&](Range piece) { pieces_.push_back(slice(values, piece)); });
    const Request request{this, done_ + pieces_.size()};
    finished(request.ticket);
    return request;
  }

  bool finished(std::uint64_t ticket) override {
    for (int is_done = 0; done_ < ticket; ++done_) {
      if (request_ == MPI_REQUEST_NULL) {
        check_mpi(MPI_Iallreduce(MPI_IN_PLACE, pieces_.front().data(), static_cast<int>(pieces_.front().size()),
                                 MPI_FLOAT, MPI_SUM, communicator_, &request_),
                  "MPI_Iallreduce");
      }
      check_mpi(MPI_Test(&request_, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
      if (is_done == 0) return false;
      pieces_.pop_front();
      runtime_.activity().advance();
    }
    return true;
  }

 private:
  Runtime& runtime_;
  MPI_Comm communicator_;
  std::deque<std::span<float>> pieces_;
  std::uint64_t done_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;  ///< Of the first piece. A rank that fails leaves it to its exit.
};

class MpiCollective final : public Collective {
 public:
  explicit MpiCollective(Runtime& runtime) : runtime_(runtime), reducer_(runtime.activity()) {
    runtime.checked("setting up MPI's collectives", 0, [&] { world_ = duplicate(runtime.world()); });
  }

  std::string description() const override { return "MPI"; }

  Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }

  Request all_reduce(const Reduction& reduction, std::string_view label) override {
    runtime_.blocking(label, reduction.bytes(), [&] { reducer_.all_reduce(reduction, world_.get()); });
    return {};
  }

  Request start_sum(std::span<float> values, std::string_view label) override {
    if (!sums_) sums_.emplace(runtime_, world_.get());
    runtime_.activity().begin_collective(label, values.size_bytes());
    return sums_->add(values);
  }

  void await(Request request) override { runtime_.wait(request); }

  std::size_t min_floats() const override { return kPieceFloats / 8; }
  std::size_t max_floats() const override { return kPieceFloats; }
  Range own_part(Range run) const override { return part_for(runtime_.rank(), run); }

  Request reduce_scatter(std::span<float> addends, std::string_view label) override {
    const std::span<float> own = slice(addends, partition(addends.size()));
    // In place, MPI leaves each rank's sum at the start of the buffer.
    runtime_.blocking(label, addends.size_bytes(), [&] {
      check_mpi(MPI_Reduce_scatter(MPI_IN_PLACE, addends.data(), counts_.data(), MPI_FLOAT, MPI_SUM, world_.get()),
                "MPI_Reduce_scatter");
    });
    std::memmove(own.data(), addends.data(), own.size_bytes());
    return {};
  }

  Request all_gather(std::span<float> gathered, const float* own, std::string_view label) override {
    const std::span<float> place = slice(gathered, partition(gathered.size()));
    if (own != nullptr) std::copy_n(own, place.size(), place.begin());
    runtime_.blocking(label, gathered.size_bytes(), [&] {
      check_mpi(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, gathered.data(), counts_.data(), starts_.data(), MPI_FLOAT,
                               world_.get()),
                "MPI_Allgatherv");
    });
    return {};
  }

 private:
  Range part_for(int rank, Range run) const { return part_of(run, rank, runtime_.size(), kCacheLineFloats); }

  /// Returns this rank's.
  Range partition(std::size_t floats) {
    for (int rank = 0; rank < runtime_.size(); ++rank) {
      starts_[rank] = static_cast<int>(part_for(rank, {0, floats}).begin);
      counts_[rank] = static_cast<int>(part_for(rank, {0, floats}).size());
    }
    return own_part({0, floats});
  }

  Runtime& runtime_;
  Communicator world_;
  MpiReducer reducer_;
  std::optional<SumQueue> sums_;
  std::vector<int> starts_ = std::vector<int>(runtime_.size());
  std::vector<int> counts_ = starts_;
};

}  // namespace

std::unique_ptr<Collective> make_mpi_collective(Job& job) { return std::make_unique<MpiCollective>(job.runtime()); }

}  // namespace lockstep
