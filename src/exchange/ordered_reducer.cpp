#include "exchange/ordered_reducer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cluster/runtime.hpp"
#include "comm/reduction.hpp"
#include "exchange/gradient_norm.hpp"
#include "exchange/sum_tree.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBlockFloats = 1024;        // All addends' blocks stay in the cache while they are added.
constexpr std::size_t kBucketFloats = 512 << 10;  // Each renews the deadline.

void add_in_order(std::span<const Addition> additions, std::span<float* const> addends, std::size_t count,
                  int threads) {
  const auto add_block = [&](std::size_t first) {
    for (const auto [target, source] : additions) {
      combine(DataType::float32, ReduceOp::sum, addends[target] + first, addends[source] + first,
              addends[target] + first, std::min(kBlockFloats, count - first));
    }
  };
#pragma omp parallel for schedule(static) num_threads(threads) if (count > 32 * kBlockFloats)
  for (std::size_t first = 0; first < count; first += kBlockFloats) add_block(first);
}

// A transport's all-reduce adds in an order of its own, so the addends go by MPI's messages, whatever the transport.
class OrderedReducer final : public Reducer {
 public:
  OrderedReducer(const PlacementParts& parts, std::size_t sums_bytes, std::size_t pieces, int threads)
      : runtime_(parts.job.runtime()),
        range_(parts.network.dense_range()),
        threads_(threads),
        pieces_(pieces),
        sums_(allocate_host(sums_bytes)),
        counts_(runtime_.size()),
        starts_(runtime_.size()) {
    runtime_.checked("setting up the ordered sum", 0, [&] { world_ = duplicate(runtime_.world()); });
    plan_for(Partition::even(pieces, runtime_.size()));
    norm_.emplace(parts.network, std::array{HeldRun{range_, total().data()}}, parts.backend);
  }

  std::span<float> gradients() const override { return total().first(range_.size()); }
  StepSums* sums() const override { return sums_.as<StepSums>().data(); }
  float* sum_of(const HeldRun& weights) const override { return &total()[weights.range.begin - range_.begin]; }

  void assign_shards(const Partition& partition, int /*rank*/, std::vector<BatchShard>& batch_shards) override {
    if (partition != partition_) plan_for(partition);
    batch_shards.clear();
    for (std::size_t piece = own_pieces_.begin; piece < own_pieces_.end; ++piece) {
      const std::span<float> message = messages_[piece - own_pieces_.begin].floats();
      batch_shards.push_back({{piece, piece + 1}, pieces_, message.data(), &message.back()});
    }
  }

  void send() override {
    for (std::size_t first = 0; first < total().size(); first += kBucketFloats) {
      const Range bucket{first, std::min(first + kBucketFloats, total().size())};
      addends_.clear();
      for (const Buffer& message : messages_) addends_.push_back(&message.floats()[first]);
      add_in_order(own_additions_, addends_, bucket.size(), threads_);
      if (runtime_.size() > 1) add_between_ranks(bucket);
    }
    const std::size_t floats = sums_.floats().size() - offsetof(StepSums, loss_weight) / sizeof(float);
    runtime_.blocking("all-reduce of the votes", floats * sizeof(float), [&] {
      check_mpi(
          MPI_Allreduce(MPI_IN_PLACE, &sums()->loss_weight, static_cast<int>(floats), MPI_FLOAT, MPI_SUM, world_.get()),
          "MPI_Allreduce");
    });
    sums()->loss = total().back();
  }

  void reduce() override { norm_->measure(&sums()->gradient_squares); }

 private:
  std::span<float> total() const { return messages_.front().floats(); }
  Range part_for(int rank, Range bucket) const { return part_of(bucket, rank, runtime_.size()); }

  void plan_for(const Partition& partition) {
    partition_ = partition;
    own_pieces_ = partition.of(runtime_.rank());
    while (messages_.size() < std::max<std::size_t>(own_pieces_.size(), 1))
      messages_.push_back(allocate_host((range_.size() + 1) * sizeof(float)));
    nodes_.clear();
    node_ranks_.clear();
    for (int rank = 0; rank < runtime_.size(); ++rank) {
      for (const Range node : nodes_covering(partition.of(rank), pieces_)) {
        nodes_.push_back(node);
        node_ranks_.push_back(rank);
      }
    }
    std::vector<Range> leaves;
    for (std::size_t piece = own_pieces_.begin; piece < own_pieces_.end; ++piece) leaves.push_back({piece, piece + 1});
    own_additions_.clear();
    for (const Range node : nodes_covering(own_pieces_, pieces_))
      std::ranges::copy(additions_for(node, leaves), std::back_inserter(own_additions_));
    final_additions_ = additions_for({0, pieces_}, nodes_);
    grow(inbox_, nodes_.size() * part_for(0, {0, kBucketFloats}).size() * sizeof(float));
  }

  // Each rank gets its part of every node, adds those, and hands the sum round.
  void add_between_ranks(Range bucket) {
    const Range own = part_for(runtime_.rank(), bucket);
    for (int rank = 0; rank < runtime_.size(); ++rank) {
      starts_[rank] = static_cast<int>(part_for(rank, bucket).begin - bucket.begin);
      counts_[rank] = static_cast<int>(part_for(rank, bucket).size());
    }
    runtime_.blocking("ordered sum of the gradients", bucket.size() * sizeof(float), [&] { swap_parts(bucket, own); });
    add_in_order(final_additions_, addends_, own.size(), threads_);
    if (addends_.front() != total().data() + own.begin)
      std::copy_n(addends_.front(), own.size(), total().data() + own.begin);
    runtime_.blocking("all-gather of the gradients", bucket.size() * sizeof(float), [&] {
      check_mpi(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, &total()[bucket.begin], counts_.data(), starts_.data(),
                               MPI_FLOAT, world_.get()),
                "MPI_Allgatherv");
    });
  }

  void swap_parts(Range bucket, Range own) {
    addends_.clear();
    requests_.clear();
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (node_ranks_[i] != runtime_.rank()) {
        addends_.push_back(&inbox_.floats()[i * own.size()]);
        check_mpi(MPI_Irecv(addends_.back(), counts_[runtime_.rank()], MPI_FLOAT, node_ranks_[i], 0, world_.get(),
                            &requests_.emplace_back()),
                  "MPI_Irecv");
        continue;
      }
      float* const sum = messages_[nodes_[i].begin - own_pieces_.begin].floats().data();
      addends_.push_back(sum + own.begin);
      for (int rank = 0; rank < runtime_.size(); ++rank) {
        if (rank == runtime_.rank()) continue;
        check_mpi(MPI_Isend(sum + bucket.begin + starts_[rank], counts_[rank], MPI_FLOAT, rank, 0, world_.get(),
                            &requests_.emplace_back()),
                  "MPI_Isend");
      }
    }
    check_mpi(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
  }

  Runtime& runtime_;
  Range range_;
  std::optional<GradientNorm> norm_;
  int threads_;
  std::size_t pieces_;
  Partition partition_;
  Range own_pieces_;
  Communicator world_;
  Buffer sums_;
  std::vector<Buffer> messages_;  ///< For each own piece, its gradients and then its loss. The first ends as the total.

  std::vector<Range> nodes_;  ///< The runs of pieces that one rank can sum alone. `node_ranks_` says which rank.
  std::vector<int> node_ranks_;
  std::vector<Addition> own_additions_;
  std::vector<Addition> final_additions_;

  // Scratch.
  Buffer inbox_;
  std::vector<float*> addends_;
  std::vector<int> counts_;
  std::vector<int> starts_;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Reducer> make_ordered_reducer(const PlacementParts& parts, std::size_t sums_bytes, std::size_t pieces,
                                              int threads) {
  return std::make_unique<OrderedReducer>(parts, sums_bytes, pieces, threads);
}

}  // namespace lockstep
