#include "comm/shm_collective.hpp"

#include <algorithm>
#include <utility>

#include "comm/mpi_collective.hpp"
#include "comm/shm/short_reducer.hpp"
#include "comm/shm/transfer_queue.hpp"

namespace lockstep {
namespace {

using Copies = SharedMemory::Copies;

// Long buffers go in pieces, which stay in cache, and each of which renews the deadline. They grow with the job, lest
// each rank's part be too short for the network.
std::size_t piece_bytes_for(int ranks) {
  return std::clamp<std::size_t>(ranks * (std::size_t{64} << 10), std::size_t{2} << 20, std::size_t{16} << 20);
}

// On one host a piece costs only two barriers, so it may be as short as keeps the staging buffer in a core's own cache.
std::size_t bytes_to_stage(int ranks) {
  return std::clamp<std::size_t>(ranks * (std::size_t{64} << 10), 256 << 10, piece_bytes_for(ranks));
}

bool has_room(Job& job, SharedMemory& memory, std::size_t bytes_each, std::size_t bytes_common) {
  const std::optional<std::string> shortage = memory.find_shortage(bytes_each, bytes_common);
  if (shortage) job.note(*shortage + ", so all ranks reduce through plain MPI. In Docker, raise --shm-size");
  return !shortage;
}

class ShmCollective final : public Collective {
 public:
  ShmCollective(Job& job, int threads)
      : job_(job),
        runtime_(job.runtime()),
        piece_bytes_(piece_bytes_for(job.size())),
        memory_(runtime_),
        board_(runtime_, memory_),
        staging_(memory_.allocate(piece_bytes_, Copies::one_for_each_rank)),
        short_reducer_(runtime_, board_),
        machine_(runtime_, memory_, board_, piece_bytes_),
        queue_(runtime_, machine_, threads) {}

  std::string description() const override {
    if (fallback_) return fallback_->description();
    return runtime_.layout().hosts.size() == 1 ? "shared memory" : "shared memory, and MPI between hosts";
  }

  Buffer allocate(std::size_t bytes) override {
    if (!find_room(bytes, 0)) return fallback_->allocate(bytes);
    if (const std::optional<std::string> shortage = std::exchange(shortage_for_shards_, std::nullopt))
      job_.note(*shortage + ", so the optimizer's state is not sharded. In Docker, raise --shm-size");
    return memory_.allocate(bytes, Copies::one_for_each_rank);
  }

  Request all_reduce(const Reduction& reduction, std::string_view label) override {
    queue_.await_all();
    if (fallback_) return fallback_->all_reduce(reduction, label);
    const std::uint64_t history = runtime_.activity().begin_collective(label, reduction.bytes());
    const TracedSpan span(runtime_.activity().trace(), Track::communication, label);
    if (reduction.bytes() <= short_reducer_.max_bytes()) {
      short_reducer_.all_reduce(reduction, history);
      return {};
    }
    const std::size_t piece_bytes = runtime_.layout().hosts.size() > 1 ? piece_bytes_ : bytes_to_stage(job_.size());
    for (std::size_t done = 0; done < reduction.bytes(); done += piece_bytes) {
      Reduction piece = reduction;
      piece.source = static_cast<const std::byte*>(reduction.source) + done;
      piece.target = static_cast<std::byte*>(reduction.target) + done;
      piece.count = std::min(piece_bytes, reduction.bytes() - done) / size_of(reduction.type);
      all_reduce_piece(piece, history);
    }
    return {};
  }

  Request start_sum(std::span<float> values, std::string_view label) override {
    if (fallback_) return fallback_->start_sum(values, label);
    queue_.start_thread();
    Request last;
    for_each_run(values.size(), max_floats(),
                 [&](Range piece) { last = enqueue(Transfer::Kind::all_reduce, slice(values, piece), label); });
    return last;
  }

  void await(Request request) override {
    if (request.queue == &queue_) return queue_.await(request.ticket);
    if (fallback_) fallback_->await(request);
  }

  bool gains_from_sharding(std::size_t bytes) override {
    // Below this, sharding's two more barriers in a step cost more than the work that they share out.
    constexpr std::size_t kMinBytes = 16 << 10;
    queue_.await_all();
    if (bytes < kMinBytes || fallback_) return false;
    shortage_for_shards_ = memory_.find_shortage(bytes, bytes);
    return !shortage_for_shards_;
  }

  bool shares_gathered() const override { return !fallback_; }

  ShardedBuffers allocate_sharded(std::size_t addend_bytes, std::size_t gathered_bytes) override {
    if (!find_room(addend_bytes, gathered_bytes)) return fallback_->allocate_sharded(addend_bytes, gathered_bytes);
    return {memory_.allocate(addend_bytes, Copies::one_for_each_rank),
            memory_.allocate(gathered_bytes, Copies::one_for_the_host)};
  }

  std::size_t min_floats() const override { return fallback_ ? fallback_->min_floats() : 64 << 10; }
  std::size_t max_floats() const override { return fallback_ ? fallback_->max_floats() : piece_bytes_ / sizeof(float); }

  Range own_part(Range run) const override {
    if (fallback_) return fallback_->own_part(run);
    const Range bytes = machine_.routes().bytes_of(machine_.routes().own_part(), run.size() * sizeof(float));
    return {run.begin + bytes.begin / sizeof(float), run.begin + bytes.end / sizeof(float)};
  }

  Request reduce_scatter(std::span<float> addends, std::string_view label) override {
    if (fallback_) return fallback_->reduce_scatter(addends, label);
    return enqueue(Transfer::Kind::reduce_scatter, addends, label);
  }

  // Each rank of a host starts its transfers in order. So once all have reached this empty all-gather, none still
  // reads the addends of an earlier reduce-scatter.
  Request end_reads(Request latest) override {
    if (fallback_) return latest;
    return enqueue(Transfer::Kind::all_gather, staging_.floats().first(0), "end of a reduction");
  }

  Request all_gather(std::span<float> gathered, const float* own, std::string_view label) override {
    if (fallback_) return fallback_->all_gather(gathered, own, label);
    return enqueue(Transfer::Kind::all_gather, gathered, label, own);
  }

 private:
  Request enqueue(Transfer::Kind kind, std::span<float> values, std::string_view label,
                  const float* own_part = nullptr) {
    const Place place = memory_.locate(values.data()).value();
    const std::uint64_t history = runtime_.activity().begin_collective(label, values.size_bytes());
    return queue_.add({kind, sum_in_place(values), place, place, history, own_part}, label);
  }

  bool find_room(std::size_t bytes_each, std::size_t bytes_common) {
    queue_.await_all();
    if (!fallback_ && !has_room(job_, memory_, bytes_each, bytes_common)) fallback_ = make_mpi_collective(job_);
    return !fallback_;
  }

  // Private memory goes by way of the staging buffer, if there are other ranks here to see it. They never touch the
  // part that this rank owns, so on one host that part is summed where it lies.
  void all_reduce_piece(const Reduction& piece, std::uint64_t history) {
    std::byte* const staging = staging_.as<std::byte>().data();
    const bool stages_source = board_.local_ranks() > 1 && !memory_.locate(piece.source);
    const bool stages_target = board_.local_ranks() > 1 && !memory_.locate(piece.target);
    const bool is_one_host = runtime_.layout().hosts.size() == 1;
    const Range own = is_one_host ? machine_.routes().bytes_of(machine_.routes().own_part(), piece.bytes()) : Range();
    const auto copy_others_parts = [&](const void* from, void* to) {
      for (const Range part : {Range{0, own.begin}, Range{own.end, piece.bytes()}})
        std::copy_n(static_cast<const std::byte*>(from) + part.begin, part.size(),
                    static_cast<std::byte*>(to) + part.begin);
    };
    Reduction shared = piece;
    if (stages_source) shared.source = staging;
    if (stages_target) shared.target = staging;
    if (stages_source) copy_others_parts(piece.source, staging);
    queue_.run({Transfer::Kind::all_reduce, is_one_host ? piece : shared,
                memory_.locate(shared.source).value_or(Place{}), memory_.locate(shared.target).value_or(Place{}),
                history});
    if (stages_target) copy_others_parts(staging, piece.target);
  }

  Job& job_;
  Runtime& runtime_;
  std::size_t piece_bytes_;
  SharedMemory memory_;
  Board board_;
  Buffer staging_;
  ShortReducer short_reducer_;
  TransferMachine machine_;
  TransferQueue queue_;
  std::unique_ptr<Collective> fallback_;
  std::optional<std::string> shortage_for_shards_;  ///< Said only if the run then goes without any sharding.
};

}  // namespace

std::unique_ptr<Collective> make_shm_collective(Job& job, int threads) {
  SharedMemory memory(job.runtime());
  if (const std::optional<std::string> refusal = memory.find_refusal()) {
    job.note(*refusal + ", so all ranks reduce through plain MPI, which is slower. With Open MPI, add sm to --mca osc");
    return make_mpi_collective(job);
  }
  if (!has_room(job, memory, Board::bytes_for_each_rank() + piece_bytes_for(job.size()), 0))
    return make_mpi_collective(job);
  return std::make_unique<ShmCollective>(job, threads);
}

}  // namespace lockstep
