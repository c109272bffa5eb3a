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
  SparseExchange(Runtime& runtime, const Network& network, std::size_t times, Backend& backend, Collective& collective)
      : Exchange(times),
        runtime_(runtime),
        backend_(backend),
        collective_(collective),
        sparse_(network.sparse_tensors().begin(), network.sparse_tensors().end()),
        dense_begin_(network.sparse_floats()),
        words_(runtime.size()),
        starts_(runtime.size()),
        weights_(backend.allocate(network.flat_size() * sizeof(float))),
        gradients_(backend.allocate((network.flat_size() + all_count_digits()) * sizeof(float) + sums_bytes())),
        norm_(network, std::array{Range{dense_begin_, network.flat_size()}}, backend) {
    runtime.checked("setting up the sparse exchange", 0, [&] { world_ = duplicate(runtime.world()); });
  }

  std::string description() const override { return "each rank updates the weights that a batch touches"; }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return gradients_.floats().first(weights().size()); }
  std::span<SparseGradient> sparse_gradients() override { return sparse_; }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&gradients_.floats()[weights().size()]); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void reduce() override {
    offer_row_counts();
    const std::span<float> dense = gradients_.floats().subspan(dense_begin_);
    collective_.await(collective_.all_reduce(sum_in_place(dense), "all-reduce of the gradients"));
    if (runtime_.size() > 1) {
      gather_sparse_gradients();
      sum_sparse_gradients();
    }
    norm_.measure(gradients(), &sums()->gradient_squares);
    for (const SparseGradient& gradient : sparse_) {
      float squares = 0;
      backend_.run(op::SumOfSquares{gradient.values(), &squares});
      sums()->gradient_squares += squares;
    }
  }

 private:
  std::size_t all_count_digits() const { return kCountDigits * sparse_.size() * words_.size(); }

  std::span<float> count_digits(std::size_t rank, std::size_t tensor) const {
    return gradients_.floats().last(all_count_digits()).subspan(kCountDigits * (rank * sparse_.size() + tensor));
  }

  // Each rank's counts are appended to the all-reduce of the dense gradients, which saves a message.
  void offer_row_counts() {
    std::ranges::fill(count_digits(0, 0), 0.0F);
    for (std::size_t tensor = 0; tensor < sparse_.size(); ++tensor) {
      const std::size_t count = sparse_[tensor].rows().size();
      const std::size_t high = count / kCountBase;
      count_digits(runtime_.rank(), tensor)[0] = static_cast<float>(high);
      count_digits(runtime_.rank(), tensor)[1] = static_cast<float>(count % kCountBase);
    }
  }

  std::size_t row_count(std::size_t rank, std::size_t tensor) const {
    const std::span<const float> digits = count_digits(rank, tensor);
    return static_cast<std::size_t>(digits[0]) * kCountBase + static_cast<std::size_t>(digits[1]);
  }

  // For each tensor, a rank's part of `gathered_` has the bits of its rows' numbers, and then their values.
  void gather_sparse_gradients() {
    std::size_t total = 0;
    for (std::size_t rank = 0; rank < words_.size(); ++rank) {
      starts_[rank] = static_cast<int>(total);
      for (std::size_t tensor = 0; tensor < sparse_.size(); ++tensor)
        total += row_count(rank, tensor) * (1 + sparse_[tensor].tensor().width);
      if (constexpr std::size_t kMax = std::numeric_limits<int>::max(); total > kMax)
        refuse("a batch's sparse gradients are past the limit of {}; lower --batch-size", format_count(kMax, "number"));
      words_[rank] = static_cast<int>(total) - starts_[rank];
    }
    gathered_.resize(total);
    const auto as_float = [](std::uint32_t row) { return std::bit_cast<float>(row); };
    for (auto own = gathered_.begin() + starts_[runtime_.rank()]; const SparseGradient& gradient : sparse_)
      own = std::ranges::copy(gradient.values(), std::ranges::transform(gradient.rows(), own, as_float).out).out;
    runtime_.blocking("all-gather of the sparse gradients", gathered_.size() * sizeof(float), [&] {
      check_mpi(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_UINT32_T, gathered_.data(), words_.data(), starts_.data(),
                               MPI_UINT32_T, world_.get()),
                "MPI_Allgatherv");
    });
  }

  // All ranks add in the order of the ranks, and so get the same bits.
  void sum_sparse_gradients() {
    for (std::size_t tensor = 0; tensor < sparse_.size(); ++tensor) {
      std::size_t rows = 0;
      for (std::size_t rank = 0; rank < words_.size(); ++rank) rows += row_count(rank, tensor);
      sparse_[tensor].clear();
      sparse_[tensor].make_room(rows);
    }
    const float* part = gathered_.data();
    for (std::size_t rank = 0; rank < words_.size(); ++rank) {
      for (std::size_t tensor = 0; tensor < sparse_.size(); ++tensor) {
        const std::size_t count = row_count(rank, tensor);
        const std::size_t width = sparse_[tensor].tensor().width;
        for (std::size_t i = 0; i < count; ++i)
          sparse_[tensor].add(std::bit_cast<std::uint32_t>(part[i]), 1, part + count + i * width);
        part += count * (1 + width);
      }
    }
  }

  Runtime& runtime_;
  Backend& backend_;
  Collective& collective_;
  Communicator world_;
  std::vector<SparseGradient> sparse_;
  std::size_t dense_begin_;
  std::vector<int> words_;  ///< In each rank's part of `gathered_`.
  std::vector<int> starts_;
  std::vector<float> gathered_;
  Buffer weights_;
  /// With the sums and the row counts behind them. The sparse tensors' pages are never written, so take no memory.
  Buffer gradients_;
  GradientNorm norm_;  ///< Of the rest.
};

}  // namespace

std::unique_ptr<Exchange> make_sparse_exchange(Runtime& runtime, const Network& network, std::size_t times,
                                               Backend& backend, Collective& collective, MemoryBudget& memory) {
  if (backend.streams() != nullptr) refuse("sparse data and embedded columns are for CPUs; add --device cpu");
  const std::size_t floats = 2 * network.flat_size() - network.sparse_floats();
  memory.reserve(static_cast<double>(floats * sizeof(float)), "the model's weights and gradients");
  return std::make_unique<SparseExchange>(runtime, network, times, backend, collective);
}

}  // namespace lockstep
