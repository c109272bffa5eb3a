#include "exchange/sparse.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/sparse_gradient.hpp"
#include "core/text.hpp"
#include "exchange/gradient_norm.hpp"

namespace lockstep {
namespace {

// A count travels as digits that floats hold exactly.
constexpr std::size_t kCountDigits = 2;
constexpr std::size_t kCountBase = 1 << 16;

class SparseExchange final : public Exchange {
 public:
  SparseExchange(Runtime& runtime, const Network& network, Backend& backend, Collective& collective)
      : runtime_(runtime),
        backend_(backend),
        collective_(collective),
        weights_(backend.allocate(network.flat_size() * sizeof(float))),
        gradients_(
            backend.allocate((network.flat_size() + kCountDigits * runtime.size()) * sizeof(float) + sizeof(StepSums))),
        sparse_(std::make_unique<SparseGradient>(network.nodes().front().shape.size(), network.input().size())),
        norm_(network, std::array{Range{sparse_->tensor().end, network.flat_size()}}, backend),
        words_(runtime.size()),
        starts_(runtime.size()) {
    runtime.checked("setting up the sparse exchange", 0, [&] { world_ = duplicate(runtime.world()); });
  }

  std::string description() const override { return "each rank updates the weights that a batch touches"; }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return gradients_.floats().first(weights().size()); }
  SparseGradient* sparse_gradient() const override { return sparse_.get(); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&gradients_.floats()[weights().size()]); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void reduce() override {
    const std::size_t dense_begin = sparse_->tensor().end;
    offer_feature_count();
    collective_.await(
        collective_.all_reduce(sum_in_place(gradients_.floats().subspan(dense_begin)), "all-reduce of the gradients"));
    if (runtime_.size() > 1) sum_sparse_gradients();
    float sparse_squares = 0;
    backend_.run(op::SumOfSquares{sparse_->values(), &sparse_squares});
    norm_.measure(gradients(), &sums()->gradient_squares);
    sums()->gradient_squares += sparse_squares;
  }

  void publish() override {}
  void await_weights() override {}

 private:
  std::span<float> feature_counts() const { return gradients_.floats().last(kCountDigits * words_.size()); }

  // Each rank's count rides with the dense gradients, added to the others' zeros, which saves a message.
  void offer_feature_count() {
    const std::size_t count = sparse_->features().size();
    std::ranges::fill(feature_counts(), 0.0F);
    const std::span<float> digits = feature_counts().subspan(kCountDigits * runtime_.rank());
    const std::size_t high = count / kCountBase;
    digits[0] = static_cast<float>(high);
    digits[1] = static_cast<float>(count % kCountBase);
  }

  std::size_t feature_count_of(std::size_t rank) const {
    const std::span<const float> digits = feature_counts().subspan(kCountDigits * rank);
    return static_cast<std::size_t>(digits[0]) * kCountBase + static_cast<std::size_t>(digits[1]);
  }

  // A rank's part of `gathered_` is the bits of its features, and then their values. Returns the features in all.
  std::size_t gather_sparse_gradients() {
    std::size_t total = 0;
    const std::size_t words_a_feature = 1 + sparse_->outputs();
    for (std::size_t rank = 0; rank < words_.size(); ++rank) {
      starts_[rank] = static_cast<int>(total * words_a_feature);
      words_[rank] = static_cast<int>(feature_count_of(rank) * words_a_feature);
      total += feature_count_of(rank);
    }
    if (constexpr std::size_t kMost = std::numeric_limits<int>::max(); total * words_a_feature > kMost) {
      refuse("a batch's sparse gradients come to {}, and the limit is {}; lower --batch-size",
             format_count(total * words_a_feature, "number"), format_count(kMost));
    }
    gathered_.resize(total * words_a_feature);
    const auto as_float = [](std::uint32_t feature) { return std::bit_cast<float>(feature); };
    const auto own = gathered_.begin() + starts_[runtime_.rank()];
    std::ranges::copy(sparse_->values(), std::ranges::transform(sparse_->features(), own, as_float).out);
    runtime_.blocking("all-gather of the sparse gradients", gathered_.size() * sizeof(float), [&] {
      check_mpi(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_UINT32_T, gathered_.data(), words_.data(), starts_.data(),
                               MPI_UINT32_T, world_.get()),
                "MPI_Allgatherv");
    });
    return total;
  }

  // All ranks add in the order of the ranks, and so get the same bits.
  void sum_sparse_gradients() {
    sparse_->restart(gather_sparse_gradients());
    for (std::size_t rank = 0; rank < words_.size(); ++rank) {
      const float* const part = gathered_.data() + starts_[rank];
      const std::size_t count = feature_count_of(rank);
      for (std::size_t i = 0; i < count; ++i) {
        sparse_->add(std::bit_cast<std::uint32_t>(part[i]), 1, part + count + i * sparse_->outputs());
      }
    }
  }

  Runtime& runtime_;
  Backend& backend_;
  Collective& collective_;
  Communicator world_;
  Buffer weights_;
  /// With the sums and the feature counts behind them. The first matrix's pages are never written, so take no memory.
  Buffer gradients_;
  std::unique_ptr<SparseGradient> sparse_;
  GradientNorm norm_;       ///< Of the rest.
  std::vector<int> words_;  ///< In each rank's part of `gathered_`.
  std::vector<int> starts_;
  std::vector<float> gathered_;
};

}  // namespace

std::unique_ptr<Exchange> make_sparse_exchange(Runtime& runtime, const Network& network, Backend& backend,
                                               Collective& collective, MemoryBudget& memory) {
  if (backend.streams() != nullptr) refuse("sparse data is for CPUs; add --device cpu");
  const std::size_t floats = 2 * network.flat_size() - network.parameters().front().range.size();
  memory.reserve(static_cast<double>(floats * sizeof(float)), "the model's weights and gradients");
  return std::make_unique<SparseExchange>(runtime, network, backend, collective);
}

}  // namespace lockstep
